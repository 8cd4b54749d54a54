// The open conversation. Every event can be applied twice without harm.

import { find, make } from "./dom.js";
import { Turn } from "./turn.js";

const list = find("#turns");
const scroller = find("#scroller");
const turns = new Map();
let following = true;

// Follow the newest text, unless the reader has scrolled up.
let lastTop = 0;
scroller.addEventListener("scroll", () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  following = atEnd || (following && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
});
new ResizeObserver(() => following && turns.size && scroller.scrollTo(0, scroller.scrollHeight)).observe(list);

export function clear() {
  turns.clear();
  list.replaceChildren();
}

export const lastStatus = () => list.lastElementChild?.dataset.status;

function turnFor(id, question) {
  if (!turns.has(id)) {
    turns.set(id, new Turn(id, question));
    list.append(turns.get(id).element);
    following = true;
  }
  return turns.get(id);
}

/** Returns false if the event shows that an earlier one was missed. */
export function apply(event) {
  if (event.kind === "conversation") {
    if (event.turns[0]?.number > 0 && !turns.size) list.append(make("p.muted", {}, gettext("Earlier messages are in the export.")));
    for (const { id, question, steps, ...state } of event.turns) {
      const turn = turnFor(id, question);
      turn.setState(state);
      for (const { number, text, author, calls } of steps) {
        if (text) turn.addText({ step: number, text, author });
        calls.forEach((call) => turn.showCall(call));
      }
    }
  } else if (event.kind === "turn") {
    const turn = turnFor(event.turn, event.question);
    turn.setState(event);
    return Object.entries(event.frames).every(([step, last]) => turn.texts.get(Number(step))?.frame === last);
  } else if (event.kind === "text") {
    return turns.get(event.turn)?.addText(event) ?? false;
  } else if (event.kind === "call") {
    turns.get(event.turn)?.showCall(event.call);
  } else if (event.kind === "model_wait") {
    turns.get(event.turn)?.modelWait.update(event.elapsed_seconds);
  }
  return true;
}
