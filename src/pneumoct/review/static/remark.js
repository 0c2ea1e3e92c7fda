// The remark. What is typed stays in this tab until the server has it, and replaces another
// window's remark only when the reader says so.
import { byId, showWarning } from "./dom.js";
import { recalled, remember } from "./memory.js";

const TYPING_PAUSE_MS = 500;

export class Remark {
  /** @type {import("./api.js").CaseLink} */
  #link = null;
  #timer = null;
  // By case. `replaces` has the stored remarks that `text` was typed over.
  /** @type {Map<string, { text: string, replaces: string[], clashes?: boolean, refused?: boolean }>} */
  #typed = new Map(recalled("remarks"));

  constructor(setup) {
    const box = Object.assign(byId("remark"), { maxLength: setup.longest_remark });
    box.addEventListener("input", () => {
      const { replaces } = this.#typed.get(this.#link.name) ?? { replaces: [this.#link.state.verdict.remark] };
      this.#type(box.value, replaces);
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.send(), TYPING_PAUSE_MS);
    });
    box.addEventListener("blur", () => this.send());
    for (const name of ["pagehide", "beforeunload"]) addEventListener(name, () => this.send());
    const choices = { both: (theirs) => `${theirs}\n${box.value}`.trim(), mine: () => box.value, theirs: (theirs) => theirs };
    for (const [choice, textOf] of Object.entries(choices)) {
      byId(`keep-${choice}`).addEventListener("click", () => {
        const theirs = this.#link.state.verdict.remark;
        this.#type(textOf(theirs), [theirs]);
        this.send();
      });
    }
    for (const name of this.#typed.keys()) this.#warn(name);
  }

  // Whether closing the tab would lose a remark.
  get isAtRisk() {
    return [...this.#typed.values()].some(({ clashes, refused }) => clashes || refused);
  }

  get clashes() {
    return [...this.#typed.values()].some(({ clashes }) => clashes);
  }

  // Null while no case is open.
  open(link) {
    this.send();
    this.#link = link;
    if (link) this.follow(link);
    this.send();
  }

  async send() {
    clearTimeout(this.#timer);
    const name = this.#link?.name;
    if (!this.#typed.has(name)) return;
    const stored = await this.#link.act("remark", ({ verdict: { remark: before } }) => {
      const typed = this.#typed.get(name);
      if (!typed?.replaces.includes(before)) return null;
      this.#typed.set(name, { text: typed.text, replaces: [before, typed.text] });
      remember("remarks", [...this.#typed]);
      return { before, remark: typed.text };
    });
    if (!stored && this.#typed.has(name)) this.#typed.get(name).refused = true;
  }

  // Take up a new state, also of a case that the reader has left.
  follow({ name, state: { verdict: { remark: stored } } }) {
    if (this.#typed.get(name)?.text === stored) this.#typed.delete(name);
    const typed = this.#typed.get(name);
    if (typed) typed.clashes = !typed.replaces.includes(stored);
    remember("remarks", [...this.#typed]);
    this.#warn(name);
    if (name !== this.#link?.name) return;
    const text = typed?.text ?? stored;
    if (byId("remark").value.toWellFormed() !== text) byId("remark").value = text;
    byId("clash").hidden = !typed?.clashes;
    byId("their-remark").textContent = stored;
  }

  #type(text, replaces) {
    this.#typed.set(this.#link.name, { text: text.toWellFormed(), replaces });
    this.follow(this.#link);
  }

  #warn(name) {
    const text = "Your remark is not saved, since another window has saved one. Choose below the remark which to keep.";
    showWarning(`remark ${name}`, this.#typed.get(name)?.clashes && text, name);
  }
}
