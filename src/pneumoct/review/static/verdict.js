// The rating and the remark. Both go to the folder as they are given.
import { all, byId, keyedButton } from "./dom.js";

const TYPING_PAUSE_MS = 500;

export class Verdict {
  /** @type {import("./api.js").CaseLink} */
  #link = null;
  #timer = null;
  // The stored remark that the text in the box was typed over.
  #base = "";
  #sending = 0;

  // `saveMasks` resolves to whether the masks on the screen are the saved ones.
  constructor(setup, saveMasks) {
    this.setup = setup;
    for (const [rating, title] of Object.entries(setup.ratings)) {
      const button = byId("ratings").appendChild(keyedButton(`Shift+${rating}`, rating, rating));
      button.dataset.help = `Rate: ${title}`;
      button.addEventListener("click", async ({ detail }) => {
        // The second half of a double click would take the rating back.
        if (detail > 1) return;
        const link = this.#link;
        await link.idle();
        const { rating: before, outdated } = link.state.verdict;
        // Pressing it again takes the rating back.
        const again = before === Number(rating) && !outdated && !link.state.unsaved;
        if (await saveMasks(link)) link.act("rating", { before, rating: again ? null : Number(rating) });
      });
    }
    byId("remark").maxLength = setup.longest_remark;
    byId("remark").addEventListener("input", () => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.flush(), TYPING_PAUSE_MS);
    });
    byId("remark").addEventListener("blur", () => this.flush());
    for (const name of ["pagehide", "beforeunload"]) addEventListener(name, () => this.flush());
  }

  open(link) {
    this.#link = link;
    byId("remark").value = this.#base = link.state.verdict.remark;
  }

  async flush() {
    if (this.#timer === null) return;
    clearTimeout(this.#timer);
    this.#timer = null;
    const [link, before, remark] = [this.#link, this.#base, byId("remark").value.toWellFormed()];
    this.#base = remark;
    this.#sending++;
    const stored = await link.act("remark", { before, remark });
    this.#sending--;
    // The refusal has shown the other text, so typing on replaces it knowingly.
    if (!stored && link === this.#link) this.#base = link.state.verdict.remark;
  }

  show({ verdict: { rating, remark, outdated } }) {
    for (const button of all("#ratings button")) {
      button.ariaPressed = String(Number(button.value) === rating && !outdated);
    }
    const approved = rating >= this.setup.approved_from && !outdated;
    let text = `${this.setup.ratings[rating]}${approved ? ": approved for training" : ""}`;
    if (rating === null) text = `1 is unusable. From ${this.setup.approved_from}, it is approved.`;
    if (outdated) text = `It was rated ${rating}, but its masks were replaced since.`;
    Object.assign(byId("rating-text"), { textContent: text, className: approved ? "approved" : "" });
    if (!this.#sending && byId("remark").value === this.#base) byId("remark").value = this.#base = remark;
  }
}
