// The page of workflows, schedules and past runs.

import { api } from "./api.js";
import { confirmed } from "./dialogs.js";
import { find, format, locale, make, say } from "./dom.js";
import { RunCard, runBadge } from "./run_card.js";
import { timingOf } from "./timing.js";
import { buildVerifiedQueryForms } from "./verified_queries.js";
import { workflowForm } from "./workflow_form.js";

const POLL_MS = 60_000;
const page = find("#workflows");
const when = (moment) => new Date(moment).toLocaleString(locale, { dateStyle: "medium", timeStyle: "short" });

async function listSchedules() {
  const { results } = await api("schedules/");
  const count = results.filter((each) => each.is_own && each.problem).length;
  say(find("#troubled"), count);
  return results;
}

function scheduleCard(schedule) {
  const { id, next_at: next, approvers, is_own: isOwn, latest_version: latest } = schedule;
  const problem = make("p.notice.bad", { role: "alert", hidden: !schedule.problem }, schedule.problem);
  const send = (path, method, body) => api(`schedules/${id}/${path}`, { method, body });
  const button = (label, action, kind = "") =>
    make(`button.${kind}`, { onclick: () => action().catch(({ message }) => say(problem, message)) }, label);
  const remove = async () => (await confirmed(schedule.title, gettext("Delete this schedule?"), gettext("Delete"))) && send("", "DELETE").then(showWorkflows);
  const values = Object.entries(schedule.values).map(([name, value]) => `${name} = ${value}`);
  return make(
    "section.workflow.schedule",
    {},
    make("div.row", {}, make("b", {}, schedule.title), make(next ? "span.badge.good" : "span.badge", {}, next ? format(gettext("Next: %(time)s"), { time: when(next) }) : gettext("Stopped"))),
    make("span.muted", {}, [timingOf(schedule), ...values, !isOwn && schedule.owner].filter(Boolean).join(" · ")),
    make("span.muted", {}, approvers.length ? format(gettext("Standing approval from %(names)s"), { names: approvers.join(", ") }) : gettext("Each run asks before it sends or changes anything.")),
    problem,
    make(
      "div.row",
      {},
      isOwn && button(gettext("Run now"), async () => (location.hash = `runs/${(await send("run/", "POST")).id}`)),
      isOwn && button(next ? gettext("Pause") : gettext("Switch on"), () => send("", "PATCH", { on: !next }).then(showWorkflows)),
      isOwn && latest > schedule.version && button(format(gettext("Accept version %(latest)s"), { latest }), () => send("", "PATCH", { accept_latest: true }).then(showWorkflows)),
      approvers.length > 0 && button(gettext("Withdraw the approval"), () => send("approvals/", "DELETE").then(showWorkflows)),
      isOwn && button(gettext("Delete"), remove, "quiet.end"),
    ),
  );
}

const runLink = ({ id, title, status, created_at: at, schedule_id: scheduled }) =>
  make("a.button.row.past", { href: `#runs/${id}` }, title, make("span.muted.end", {}, scheduled && `${gettext("Scheduled")} · `, when(at)), runBadge(status));

export async function showWorkflows() {
  const [workflows, queryForms, schedules, runs] = await Promise.all([api("workflows/"), buildVerifiedQueryForms(), listSchedules(), api("runs/")]);
  if (location.hash !== "#workflows") return;
  const section = (title, items) => (items.length ? [make("h2", {}, title), ...items] : []);
  page.replaceChildren(
    make("h1", {}, gettext("Workflows")),
    make("p.muted", {}, gettext("These run with no model. To make one, press “Save as workflow” under an answer.")),
    ...workflows.results.map(workflowForm),
    ...section(gettext("Verified queries"), queryForms),
    ...section(gettext("Schedules"), schedules.map(scheduleCard)),
    ...section(gettext("History"), runs.results.map(runLink)),
  );
}

export const showRun = (id) => page.replaceChildren(make("a.muted", { href: "#workflows" }, gettext("All workflows")), new RunCard(id).element);

const checkSchedules = () => listSchedules().catch(() => {});
document.addEventListener("workflows-changed", showWorkflows);
setInterval(checkSchedules, POLL_MS);
checkSchedules();
