// Verified queries as forms, which run with no model.

import { api } from "./api.js";
import { CallCard } from "./call_card.js";
import { make, say } from "./dom.js";

/**
 * @typedef {object} VerifiedQuery
 * @property {string} question
 * @property {string} notes
 * @property {string} source
 * @property {string} sql
 * @property {Record<string, string | number>} parameters
 */

/** @param {VerifiedQuery} query */
function buildForm({ question, notes, source, sql, parameters }) {
  const fields = Object.entries(parameters).map(([name, value]) => {
    const type = typeof value === "number" ? "number" : "text";
    const input = make("input", { name, type, value, step: "any", required: true });
    const caption = make("span.muted", {}, name.replaceAll("_", " "));
    return { name, input, label: make("label", {}, caption, input) };
  });
  const errorNotice = make("p.notice.bad", { role: "alert", hidden: true });
  const output = make("div");

  /** @param {SubmitEvent} event */
  async function runQuery(event) {
    event.preventDefault();
    const values = fields.map(({ name, input }) => [
      name,
      input.type === "number" ? input.valueAsNumber : input.value,
    ]);
    const request = {
      method: "POST",
      body: { source, sql, parameters: Object.fromEntries(values) },
    };
    form.inert = true;
    output.replaceChildren();
    try {
      const card = new CallCard();
      card.update(await api("tools/run_sql/call/", request));
      output.append(card.element);
      say(errorNotice, "");
    } catch (error) {
      say(errorNotice, /** @type {Error} */ (error).message);
    }
    form.inert = false;
  }

  const labels = fields.map(({ label }) => label);
  const form = make(
    "form.workflow",
    { onsubmit: runQuery, ariaLabel: question },
    make("b", {}, question),
    notes && make("span.muted", {}, notes),
    labels.length > 0 && make("div.form", {}, labels),
    errorNotice,
    make("div.row", {}, make("button.primary", {}, gettext("Run"))),
  );
  // The result is outside the form, whose submit its sorting and paging buttons would trigger.
  return make("div.verified-query", {}, form, output);
}

/** @param {string} question If empty, every verified query that the user may run. */
export async function buildVerifiedQueryForms(question = "") {
  const search = new URLSearchParams({ q: question.slice(0, 500) });
  const { results } = await api(`verified-queries/?${search}`);
  return results.map(buildForm);
}
