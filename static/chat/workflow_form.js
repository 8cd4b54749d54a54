// A workflow's form: run it now, or on a schedule.

import { api } from "./api.js";
import { confirmed, submitted } from "./dialogs.js";
import { make, say } from "./dom.js";
import { REPEATS, weekday } from "./timing.js";
import { buildVerifiedQueryForms } from "./verified_queries.js";

const labelled = (label, input) => make("label", {}, make("span.muted", {}, label), input);
const select = (options) => make("select", {}, options.map(([value, text]) => make("option", { value }, text)));
const changed = () => document.dispatchEvent(new Event("workflows-changed"));

function inputFor({ kind, default: value }) {
  if (kind === "boolean") return make("input", { type: "checkbox", checked: /^(true|yes|on|1)$/i.test(value) });
  return make("input", { type: kind === "string" ? "text" : "number", step: kind === "number" ? "any" : 1, value, required: true });
}

async function schedule(workflow, values) {
  const here = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const [every, day] = [select(Object.entries(REPEATS)), select([])];
  const time = make("input", { type: "time", value: "09:00", required: true });
  const zone = select([...new Set([here, ...Intl.supportedValuesOf("timeZone")])].map((name) => [name, name]));
  const fields = make("div.form", {}, labelled(gettext("Repeat"), every), labelled(gettext("On"), day), labelled(gettext("At"), time), labelled(gettext("Time zone"), zone));
  every.onchange = () => {
    const days = Array.from({ length: every.value === "week" ? 7 : 31 }, (_, index) => index + 1);
    day.replaceChildren(...days.map((value) => make("option", { value }, every.value === "week" ? weekday(value) : value)));
    day.disabled = every.value === "day";
  };
  every.onchange();
  const save = () => api("schedules/", { method: "POST", body: { workflow, values, every: every.value, day: day.value, time: time.value, zone: zone.value } });
  const note = make("p.muted", {}, gettext("It runs as you, with the values in the form."));
  if (!(await submitted(gettext("Schedule"), [note, fields], gettext("Save"), save))) return;
  location.hash = "workflows";
  changed();
}

export function workflowForm({ name, title, description, parameters, is_own: isOwn }) {
  const inputs = parameters.map(inputFor);
  const values = () => Object.fromEntries(inputs.map((input, at) => [parameters[at].name, input.type === "checkbox" ? input.checked : input.value]));
  const problem = make("p.notice.bad", { role: "alert", hidden: true });
  const attempt = async (action) => {
    form.inert = true;
    await action().catch(({ message }) => say(problem, message));
    form.inert = false;
  };
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(async () => (location.hash = `runs/${(await api(`workflows/${name}/run/`, { method: "POST", body: values() })).id}`));
  };
  const remove = async () => {
    if (await confirmed(title, gettext("Delete this workflow, and its schedules?"), gettext("Delete"))) attempt(() => api(`workflows/${name}/`, { method: "DELETE" }).then(changed));
  };
  const form = make(
    "form.workflow",
    { onsubmit, ariaLabel: title },
    make("b", {}, title),
    description && make("span.muted", {}, description),
    inputs.length > 0 && make("div.form", {}, inputs.map((input, at) => labelled(parameters[at].label || parameters[at].name, input))),
    problem,
    make(
      "div.row",
      {},
      make("button.primary", {}, gettext("Run")),
      make("button", { type: "button", onclick: () => form.reportValidity() && schedule(name, values()) }, gettext("Schedule")),
      isOwn && make("button.quiet.end", { type: "button", onclick: remove }, gettext("Delete")),
    ),
  );
  return form;
}

/** For a sentence that no model answered. */
export async function nearestForms(sentence) {
  const [{ results }, queryForms] = await Promise.all([api(`workflows/?${new URLSearchParams({ q: sentence.slice(0, 500) })}`), buildVerifiedQueryForms(sentence)]);
  const note = gettext("No model answered, so your words were matched with saved workflows and verified queries. The forms hold their usual values, not your sentence's.");
  const forms = [...results.map(workflowForm), ...queryForms];
  return forms.length ? [make("p.notice.plain", {}, note), ...forms] : [];
}
