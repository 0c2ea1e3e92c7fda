// Small helpers for the page. Text only ever goes in as text.
import { cssColour } from "./viewer-view.js";

/** @typedef {HTMLInputElement & HTMLDialogElement & HTMLAnchorElement} Control Any kind that the page has. */

export const byId = (id) => /** @type {Control} */ (document.getElementById(id));

/** @returns {Control[]} */
export const all = (selector) => [...document.querySelectorAll(selector)];

export const targetOf = (/** @type {Event} */ event) => /** @type {Control} */ (event.target);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function swatch(colour) {
  const element = make("i", { className: "swatch" });
  if (colour) element.style.background = cssColour(colour);
  return element;
}

export function keyedButton(key, value, ...children) {
  const button = make("button", { value }, ...children);
  if (key) button.dataset.key = key;
  return button;
}

export function figure(value, digits = 0) {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return value?.toLocaleString("en", options).replace("-", "−") ?? "–";
}

// A group of buttons of which one is pressed.
export class Choice {
  constructor(name, buttons, changed) {
    this.element = document.querySelector(`[data-choice=${name}]`);
    this.element.append(...buttons);
    this.element.addEventListener("click", (event) => {
      const button = targetOf(event).closest("button");
      if (!button) return;
      this.value = button.value;
      changed(this.value);
    });
    this.value = this.element.querySelector("button").value;
  }

  get value() {
    return this.chosen;
  }

  set value(chosen) {
    this.chosen = chosen;
    for (const button of this.element.querySelectorAll("button")) {
      button.ariaPressed = String(button.value === chosen);
    }
  }
}

// It stays until it is clicked, or something else is done.
export function showMessage(text) {
  Object.assign(byId("message"), { textContent: text ?? "", hidden: !text, onclick: () => showMessage() });
}

const warnings = new Map();

// It stays for as long as its cause does. One about a case leads there.
export function showWarning(key, text, caseName = "") {
  if ((warnings.get(key)?.lastChild.textContent ?? "") === (text || "")) return;
  warnings.get(key)?.remove();
  warnings.delete(key);
  if (!text) return;
  const link = caseName ? make("a", { href: `#${encodeURIComponent(caseName)}` }, caseName) : "";
  warnings.set(key, byId("warnings").appendChild(make("p", {}, link, text)));
}
