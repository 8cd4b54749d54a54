// One message from the user, and all that follows from it.

import { api } from "./api.js";
import { CallCard } from "./call_card.js";
import { typed } from "./dialogs.js";
import { make } from "./dom.js";
import { markdown } from "./markdown.js";
import { ModelWaitNotice } from "./model_wait.js";
import { RunCard, saveAsWorkflow } from "./run_card.js";
import { nearestForms } from "./workflow_form.js";

const OPEN = ["running", "waiting_approval"];
const RETRY_LABELS = { done: gettext("Retry"), failed: gettext("Try again"), stopped: gettext("Continue"), interrupted: gettext("Continue") };

export class Turn {
  texts = new Map();
  calls = new Map();
  flow = make("div");
  modelWait = new ModelWaitNotice();
  ending = make("div");
  rating = 0;

  constructor(id, question) {
    this.id = id;
    this.question = question;
    this.element = make("article.turn", {}, make("p.question", {}, question), this.flow, this.modelWait.element, this.ending);
  }

  setState({ status, error, rating, withheld }) {
    if (withheld) this.forget();
    if (status !== "running") this.modelWait.update(null);
    if (status === "running" && this.status && !OPEN.includes(this.status)) this.dropAnswer();
    this.rating = rating ?? this.rating;
    const state = JSON.stringify([status, error, this.rating]);
    if (state === this.drawn) return;
    this.drawn = state;
    this.element.dataset.status = this.status = status;
    this.element.ariaBusy = status === "running"; // A screen reader waits for the whole answer.
    const note = error ? make("p.notice.bad", {}, error) : status === "stopped" && make("p.muted", {}, gettext("Stopped."));
    this.ending.replaceChildren(note || "", OPEN.includes(status) ? "" : this.actions(withheld));
    if (status === "failed") this.offerWorkflows(state);
  }

  async offerWorkflows(state) {
    const forms = await nearestForms(this.question);
    if (state === this.drawn && !this.flow.hasChildNodes()) this.ending.append(make("div.nearest", {}, forms));
  }

  /** Returns false if an earlier frame has been missed. */
  addText({ step, frame, text, append, author }) {
    if (append && frame !== this.texts.get(step)?.frame + 1) return frame <= this.texts.get(step)?.frame;
    if (!this.texts.has(step)) {
      const element = make("div.text");
      this.flow.append(author ? make("div.person", {}, make("b", {}, author), element) : element);
      this.texts.set(step, { element });
    }
    const block = this.texts.get(step);
    const whole = append ? block.text + text : text;
    if (whole !== block.text) {
      block.drawing ||= requestAnimationFrame(() => {
        block.drawing = 0;
        block.element.replaceChildren(markdown(block.text));
      });
    }
    Object.assign(block, { text: whole, frame });
    return true;
  }

  showCall(call) {
    if (!this.calls.has(call.id)) {
      this.calls.set(call.id, new CallCard());
      this.flow.append(this.calls.get(call.id).element);
    }
    this.calls.get(call.id).update(call);
    // A plan or a workflow shows as its run, in place of the call that began it.
    if (call.result?.run && call.result.calls && this.calls.get(call.id).element.isConnected) {
      this.calls.get(call.id).element.replaceWith(new RunCard(call.result.run).element);
    }
  }

  dropAnswer() {
    this.rating = 0;
    for (const [step, { element }] of this.texts) {
      if (element === this.flow.lastElementChild && this.texts.delete(step)) element.remove();
    }
  }

  forget() {
    this.texts.clear();
    this.calls.clear();
    this.flow.replaceChildren();
  }

  actions(withheld) {
    const button = (label, onclick, properties) => make("button.quiet", { onclick, ...properties }, label);
    const ask = (name, detail) => () => document.dispatchEvent(new CustomEvent(name, { detail }));
    const thumbs = [
      [1, gettext("Good answer")],
      [-1, gettext("Bad answer")],
    ].map(([value, ariaLabel]) => button("", () => this.rate(value, thumbs), { ariaLabel, title: ariaLabel, value, ariaPressed: this.rating === value }));
    if (withheld) return make("div.row.actions", {}, button(gettext("Ask again"), ask("ask-again", this.question)));
    const retry = button(RETRY_LABELS[this.status], ask("retry"));
    retry.classList.add("retry");
    const save = button(gettext("Save as workflow"), async () => saveAsWorkflow(await api(`turns/${this.id}/steps/`), this.question), { className: "save" });
    return make("div.row.actions", {}, button(gettext("Copy"), ({ target }) => this.copy(target)), retry, save, thumbs);
  }

  async copy(button) {
    await navigator.clipboard.writeText([...this.texts.values()].map(({ text }) => text).filter(Boolean).join("\n\n"));
    button.textContent = gettext("Copied");
    setTimeout(() => (button.textContent = gettext("Copy")), 1500);
  }

  async rate(value, thumbs) {
    const rating = this.rating === value ? 0 : value;
    const save = (comment) => api(`turns/${this.id}/rating/`, { method: "POST", body: { rating, comment } });
    await save("");
    this.rating = rating;
    thumbs.forEach((thumb) => (thumb.ariaPressed = Number(thumb.value) === rating));
    const comment = rating < 0 && (await typed(gettext("What was wrong? Staff will read this."), { maxLength: 1000 }));
    if (comment) await save(comment);
  }
}
