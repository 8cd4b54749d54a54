import { api } from "./api.js";
import { make, say } from "./dom.js";

/** Resolves to the value of the button that closed it, or to "" for Escape. */
function show(title, content, buttons, onsubmit = null) {
  const form = make("form", { method: "dialog", onsubmit }, make("h2", {}, title), content, make("div.row.buttons", {}, buttons));
  const dialog = document.body.appendChild(make("dialog", { ariaLabel: title }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

const choices = (label) => [
  make("button.primary", { value: "yes" }, label),
  make("button", { value: "", formNoValidate: true }, gettext("Cancel")),
];

export const confirmed = async (title, text, label) => Boolean(await show(title, make("p", {}, text), choices(label)));

/** Resolves to the text, or to null. */
export async function typed(title, properties, { text, label = gettext("Save") } = {}) {
  const input = make("input", { ariaLabel: title, ...properties });
  return (await show(title, [text && make("p", {}, text), input], choices(label))) ? input.value : null;
}

/** Stays open, with the reason, until `save` works. Resolves to whether it did. */
export async function submitted(title, content, label, save) {
  const problem = make("p.notice.bad", { role: "alert", hidden: true });
  async function onsubmit(event) {
    if (!event.submitter.value) return;
    event.preventDefault();
    event.submitter.disabled = true;
    const refuse = ({ message }) => say(problem, message);
    await save().then(() => problem.closest("dialog").close("yes"), refuse);
    event.submitter.disabled = false;
  }
  return Boolean(await show(title, [...content, problem], choices(label), onsubmit));
}

/** Resolves to the example that was picked, if any. */
export async function pickAbility(assistant) {
  const { tables, templates, tools } = await api(`assistants/${assistant}/abilities/`);
  const item = ({ name, about, example }) =>
    make(example ? "button.ability" : "div.ability", example ? { value: example } : {}, make("b", {}, name), make("span.muted", {}, about));
  const sections = [
    [gettext("Data that you can ask about"), tables],
    [gettext("Emails and documents"), templates],
    [gettext("What it can do for you"), tools.map((tool) => ({ ...tool, name: tool.name.replaceAll("_", " ") }))],
  ].flatMap(([title, items]) => (items.length ? [make("h3", {}, title), ...items.map(item)] : []));
  const content = make("div.abilities", {}, sections.length ? sections : gettext("This assistant can only talk: none of your roles has its tools."));
  return show(gettext("What can I ask?"), content, make("button", { value: "" }, gettext("Close")));
}
