// The keyboard. A key works the control that names it in data-key.
import { all, byId, make, targetOf } from "./dom.js";
import { SLICE_KEYS, stepCursor } from "./viewer-view.js";

const SIZE_SHARE = 0.25;

// Such as "Ctrl+Shift+Z". Digits go by their place, as Shift makes other signs of them.
function nameOf(event) {
  const digit = event.code.match(/^Digit(\d)$/)?.[1];
  const sign = "+-=[]?".includes(event.key);
  const key = sign ? event.key : (digit ?? event.key.toUpperCase());
  const ctrl = (event.ctrlKey && !event.altKey) || event.metaKey;
  return `${ctrl ? "Ctrl+" : ""}${event.shiftKey && !sign ? "Shift+" : ""}${key}`;
}

function work(control, key) {
  if (control.matches("select")) {
    const options = [...control.options].filter((option) => !option.hidden && option.value);
    control.value = options[(options.findIndex((option) => option.selected) + 1) % options.length].value;
    control.dispatchEvent(new Event("change"));
  } else if (control.matches(".choices")) {
    (control.querySelector("[aria-pressed=true] + button") ?? control.firstElementChild).click();
  } else if (control.matches("[type=range]")) {
    if (control.disabled) return;
    const step = control.id === "size" ? Math.ceil(control.value * SIZE_SHARE) : 1;
    control.valueAsNumber += key === "]" ? step : -step;
    control.dispatchEvent(new Event("input"));
  } else if (control.matches("textarea")) {
    control.focus();
  } else {
    control.click();
  }
}

function describe(control) {
  const text = control.dataset.help ?? control.ariaLabel ?? (control.closest("label") ?? control).textContent.trim();
  const keys = control.dataset.key.split(" ").slice(0, 2).join(", ");
  (control.closest("label") ?? control).title ||= `${text} (${keys})`;
  return make("div", {}, make("dt", {}, keys), make("dd", {}, text));
}

/**
 * @param {import("./views.js").Views} views
 * @param {import("./display.js").Display} display
 * @param {import("./pointer.js").Pointer} pointer
 */
export function listenToKeys(views, display, pointer) {
  const controls = all("[data-key]");
  byId("help").querySelector("dl").append(...controls.map(describe));
  byId("show-help").addEventListener("click", () => byId("help").showModal());
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  }
  // A control that was clicked must not keep the keys, or Space would press it again.
  addEventListener("click", (event) => {
    if (event.detail && !targetOf(event).closest("textarea, select, [type=number]")) /** @type {HTMLElement} */ (document.activeElement).blur();
  });
  addEventListener("change", (event) => targetOf(event).matches("select") && targetOf(event).blur());

  addEventListener("keydown", (event) => {
    const name = nameOf(event);
    if (document.querySelector("dialog[open]") || (event.altKey && !"[]".includes(event.key))) return;
    if (targetOf(event).matches("textarea, [type=number]") && name !== "Ctrl+S") {
      if (event.key === "Escape") targetOf(event).blur();
      return;
    }
    const keyed = controls.filter(({ dataset }) => dataset.key.toUpperCase().split(" ").includes(name.toUpperCase()));
    const control = keyed.find((each) => each.checkVisibility()) ?? keyed[0];
    if (views.held || control?.closest("[inert]")) {
      // Nothing may change under a stroke, or in a case that is not open yet.
    } else if (control) {
      if (!(event.repeat && control.closest("#results"))) work(control, name);
    } else if (event.key in SLICE_KEYS && views.active.picture) {
      stepCursor(views.scene, views.active.axis, SLICE_KEYS[event.key]);
      views.followCursor().then(() => pointer.showPointed());
    } else if (event.key === " " && event.target === document.body) {
      if (!event.repeat) display.peek(true);
    } else {
      return;
    }
    event.preventDefault();
  });
  addEventListener("keyup", ({ key }) => key === " " && display.peek(false));
  addEventListener("blur", () => display.peek(false));
}
