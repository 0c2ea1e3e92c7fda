// A batch's cases, doubtful ones first.
import { getJson } from "./api.js";
import { all, byId, figure, make, showMessage } from "./dom.js";

// The address names the case, so that a reload and the back button return to it.
const addressOf = (name) => `#${encodeURIComponent(name)}`;

export class WorkList {
  constructor(setup, { is_batch: isBatch, cases }) {
    this.setup = setup;
    this.cases = cases;
    byId("navigation").hidden = !isBatch;
    byId("previous").addEventListener("click", () => this.#step(-1));
    byId("next").addEventListener("click", () => this.#step(1));
    byId("show-list").addEventListener("click", () => isBatch && this.#showAll());
  }

  // The case in the address, or else the first that is yet to be rated.
  get wanted() {
    const named = this.cases.find((row) => addressOf(row.case) === location.hash);
    const unrated = this.cases.find(({ verdict }) => verdict.rating === null || verdict.outdated);
    return (named ?? unrated ?? this.cases[0]).case;
  }

  showPlace(name) {
    history.replaceState(null, "", addressOf(name));
    this.place = this.cases.findIndex((row) => row.case === name);
    byId("show-list").textContent = `Case ${this.place + 1} of ${this.cases.length} ▾`;
    byId("previous").disabled = this.place === 0;
    byId("next").disabled = this.place === this.cases.length - 1;
  }

  #step(by) {
    location.hash = addressOf(this.cases[this.place + by].case);
  }

  async #showAll() {
    const name = this.wanted;
    try {
      this.cases = (await getJson("cases")).cases;
    } catch (error) {
      showMessage(error.message);
      return;
    }
    this.showPlace(name);
    const rated = this.cases.filter(({ verdict }) => verdict.rating && !verdict.outdated).length;
    byId("list-progress").textContent = `${rated} of ${this.cases.length} rated`;
    byId("list").querySelector("tbody").replaceChildren(...this.cases.map((row, n) => this.#row(row, n)));
    byId("list").showModal();
    all("#list [aria-current=true] a")[0]?.focus();
  }

  #row(row, place) {
    const { rating, remark, outdated } = row.verdict;
    const cell = (text, className = "") => make("td", { className }, text);
    const approved = rating >= this.setup.approved_from && !outdated;
    const onclick = () => {
      byId("list").close();
      location.hash = addressOf(row.case);
    };
    return make(
      "tr",
      { ariaCurrent: place === this.place, onclick },
      make("th", {}, make("a", { href: addressOf(row.case) }, row.case)),
      cell(row.score === null ? "withheld" : `${row.score} / ${row.score_maximum}`),
      cell(figure(row.opacity_percent, 1)),
      cell((row.warnings ?? "").replaceAll(" ", ", ").replaceAll("_", " "), "warning"),
      row.draft ? cell("unsaved edits", "warning") : cell(row.corrected ? "corrected" : ""),
      cell(rating ? `${rating} ${outdated ? "(of earlier masks)" : this.setup.ratings[rating]}` : "", approved ? "approved" : ""),
      make("td", { title: remark }, make("div", { className: "remark" }, remark)),
    );
  }
}
