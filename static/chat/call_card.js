import { api } from "./api.js";
import { make, say } from "./dom.js";
import { chart } from "./chart.js";
import { effectCard, fileLink } from "./effect_card.js";
import { resultTable } from "./result_table.js";
import { inWords } from "./words.js";

const POLL_MS = 1000;
const STATUSES = {
  running: [gettext("Running"), ""],
  waiting_approval: [gettext("Needs approval"), "warn"],
  denied: [gettext("Not allowed"), "bad"],
  invalid: [gettext("Not understood"), "warn"],
  failed: [gettext("Failed"), "bad"],
  rejected: [gettext("Rejected"), ""],
  expired: [gettext("Expired"), ""],
  cancelled: [gettext("Cancelled"), ""],
};

/** One tool call, kept up to date. */
export class CallCard {
  element = make("section.call");
  problem = make("p.notice.bad", { role: "alert", hidden: true });
  view = { page: 1, find: "" };

  update = (call) => {
    clearTimeout(this.timer);
    // News comes by socket and by request, so the older of two can arrive last.
    if (this.call && stage(call) < stage(this.call)) call = this.call;
    if (JSON.stringify(call) !== JSON.stringify(this.call)) this.draw(call);
    if (Boolean(call.approval) !== Boolean(this.call?.approval)) document.dispatchEvent(new Event("call-changed"));
    this.call = call;
    if (call.card?.in_progress || call.approval) this.timer = setTimeout(this.refresh, call.approval ? 5 * POLL_MS : POLL_MS);
  };

  refresh = async () => {
    if (!this.element.isConnected) return;
    this.update(await api(`calls/${this.call.id}/?${new URLSearchParams(this.view)}`).catch(() => this.call));
  };

  browse = (view) => {
    this.view = view;
    this.refresh();
  };

  act = async (verb, body) => {
    this.element.inert = true;
    const failure = await api(`calls/${this.call.id}/${verb}/`, { method: "POST", body }).then(() => "", ({ message }) => message);
    say(this.problem, failure);
    await this.refresh();
    this.element.inert = false;
    this.element.querySelector("summary").focus({ preventScroll: true }); // The button has gone.
  };

  draw(call) {
    const wasOpen = [...this.element.querySelectorAll("details")].map((each) => each.open);
    const [status, tone] = STATUSES[call.status] ?? [];
    const isTable = call.result?.columns && call.result?.kinds;
    const isChart = call.tool === "make_chart" && call.result;
    const isFile = call.result?.id && call.result.name && "size" in call.result;
    const summary = make(
      "summary",
      {},
      make("b", {}, call.card?.title ?? inWords(call)),
      status && make(`span.badge.${tone}`, {}, status),
      isTable && call.result.verified_question && make("span.badge.good", { title: call.result.verified_question }, gettext("Verified query")),
      make("span.more", {}, gettext("Details")),
    );
    const details = make(
      "div.inside",
      {},
      make("pre", {}, `${call.tool} ${JSON.stringify(call.arguments)}`),
      !isTable && !isChart && call.result !== null && make("pre", {}, JSON.stringify(call.result, null, 2)),
      isTable && call.result.sql && make("pre.sql", {}, call.result.sql),
      make("span.muted", {}, `${call.duration_ms} ms`),
    );
    this.element.dataset.status = call.status;
    this.element.replaceChildren(
      ...[
        make("details", {}, summary, details),
        call.error && call.status !== "rejected" && make("div.inside", {}, make("p.notice.plain", {}, call.error)),
        isTable && call.result.description && make("div.inside", {}, make("span.muted.gist", {}, call.result.description)),
        isTable && resultTable(call.result),
        isChart && chart(call.result),
        isFile && make("div.inside", {}, make("div.row", {}, fileLink(call, call.result))),
        call.card && effectCard(call, this),
        this.problem,
      ].filter(Boolean),
    );
    if (call.status === this.call?.status) {
      this.element.querySelectorAll("details").forEach((each, index) => (each.open = wasOpen[index]));
    }
  }
}

function stage({ status, card }) {
  if (status === "running") return card ? 2 : 0;
  return status === "waiting_approval" ? 1 : 3;
}
