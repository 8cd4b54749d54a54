// Tells the user that the model has not started its reply yet, and for how long.

const TICK_MS = 1000;
const HINT_AFTER_SECONDS = 30;

/** @param {number} totalSeconds */
function formatDuration(totalSeconds) {
  return `${Math.floor(totalSeconds / 60)}:${String(totalSeconds % 60).padStart(2, "0")}`;
}

export class ModelWaitNotice {
  element = Object.assign(document.createElement("p"), { className: "model-wait", hidden: true });
  #clock = document.createElement("time");
  #hint = document.createElement("small");
  #timer = 0;

  constructor() {
    this.#hint.textContent = gettext("A model that runs without a GPU can need several minutes.");
    this.element.append(
      gettext("The model is still reading your request."),
      " ",
      this.#clock,
      this.#hint,
    );
  }

  /** @param {number | null} elapsedSeconds From a `model_wait` event; null hides the notice. */
  update(elapsedSeconds) {
    clearTimeout(this.#timer);
    this.element.hidden = elapsedSeconds === null;
    if (elapsedSeconds === null || !this.element.isConnected) return;
    this.#clock.textContent = formatDuration(elapsedSeconds);
    this.#hint.hidden = elapsedSeconds < HINT_AFTER_SECONDS;
    this.#timer = setTimeout(() => this.update(elapsedSeconds + 1), TICK_MS);
  }
}
