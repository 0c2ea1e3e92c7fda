// The reader's judgement: the rating, and the answers to the doubts of quality control.
import { all, byId, keyedButton } from "./dom.js";

export class Verdict {
  /** @type {import("./api.js").CaseLink} */
  link = null;

  /** @param {import("./display.js").Display} display */
  constructor(setup, display) {
    this.setup = setup;
    const rate = (rating) => this.link.act("rating", ({ verdict }) => ({ before: verdict.rating, rating }));
    for (const [rating, title] of Object.entries(setup.ratings)) {
      const button = byId("ratings").appendChild(keyedButton(`Shift+${rating}`, rating, rating));
      button.dataset.help = `Rate: ${title}`;
      button.addEventListener("click", () => rate(Number(rating)));
    }
    byId("unrate").addEventListener("click", () => rate(null));
    for (const button of all("[data-doubt]")) {
      const body = { doubt: button.dataset.doubt, settled: button.value === "settle" };
      button.addEventListener("click", () => this.link.act("settle", body));
    }
    byId("dismiss-air").addEventListener("click", () => {
      display.reveal("pleura");
      this.link.act("edit", { edit: { tool: "no_free_air" } });
      this.link.act("save", ({ unsaved }) => (unsaved ? {} : null));
    });
  }

  show(state) {
    const { rating, outdated } = state.verdict;
    for (const button of all("#ratings button")) {
      button.ariaPressed = String(Number(button.value) === rating && !outdated);
    }
    const approved = rating >= this.setup.approved_from && !outdated;
    let text = `${this.setup.ratings[rating]}${approved ? ": approved for training" : ""}`;
    if (rating === null) text = `1 is unusable. From ${this.setup.approved_from}, it is approved.`;
    if (outdated) text = `It was rated ${rating}, but its masks have changed since.`;
    Object.assign(byId("rating-text"), { textContent: text, className: approved ? "approved" : "" });
    byId("unrate").hidden = rating === null;
    byId("air-suspected").hidden = !state.air_suspected;
    byId("air-confirmed").hidden = !state.air_confirmed;
    byId("overrule").hidden = !state.withheld || state.overruled;
    byId("overruled").hidden = !state.overruled;
  }
}
