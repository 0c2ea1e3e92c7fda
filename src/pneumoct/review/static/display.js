// The controls of how the scan is shown: the large plane, the window, the layers and the zoom.
import { Choice, byId, keyedButton } from "./dom.js";
import { PLANES } from "./viewer-view.js";

const ZOOM_STEP = 1.3;
const LAYER_KEYS = { lobes: "L", lesions: "O", pleura: "P", airways: "Shift+A", vessels: "V" };

export class Display {
  /** @param {import("./views.js").Views} views */
  constructor(views, windows) {
    this.views = views;
    this.windows = windows;
    const planeButtons = PLANES.map(({ title }, axis) => keyedButton(title[0], axis, title));
    this.planeChoice = new Choice("plane", planeButtons, (axis) => views.enlarge(Number(axis)));

    const windowButtons = Object.keys(windows).map((title) => keyedButton("", title, title));
    this.windowChoice = new Choice("window", windowButtons, (title) => this.setWindow(windows[title]));
    this.setWindow(Object.values(windows)[0]);
    for (const id of ["level", "width"]) {
      byId(id).addEventListener("change", () => this.setWindow([byId("level").valueAsNumber, byId("width").valueAsNumber]));
    }

    this.layerButtons = views.scene.layers.map(({ name, title }) => {
      const button = byId("layers").appendChild(keyedButton(LAYER_KEYS[name], name, title));
      Object.assign(button, { ariaPressed: true }).dataset.help = `Show or hide ${title.toLowerCase()}`;
      button.addEventListener("click", () => {
        button.ariaPressed = button.ariaPressed !== "true";
        this.peek(false);
      });
      return button;
    });

    byId("zoom-in").addEventListener("click", () => this.#zoom(ZOOM_STEP));
    byId("zoom-out").addEventListener("click", () => this.#zoom(1 / ZOOM_STEP));
    byId("fit").addEventListener("click", () => {
      for (const view of views.all) view.fit();
      views.repaint();
    });
  }

  get settings() {
    const layers = this.layerButtons.map(({ ariaPressed }) => ariaPressed);
    return { plane: this.planeChoice.value, window: this.views.scene.window, layers };
  }

  set settings({ plane, window, layers }) {
    this.planeChoice.value = plane;
    this.views.enlarge(Number(plane));
    this.setWindow([window.level, window.width]);
    for (const [n, button] of this.layerButtons.entries()) button.ariaPressed = layers[n];
  }

  get hiddenLayers() {
    return this.views.scene.layers.filter(({ shown }, n) => !shown && !this.layerButtons[n].hidden).map(({ name }) => name);
  }

  // Only those of the structures that the case has.
  offerLayers(structures) {
    for (const button of this.layerButtons) button.hidden = !structures.includes(button.value);
    this.peek(false);
  }

  reveal(name) {
    this.layerButtons.find(({ value }) => value === name).ariaPressed = "true";
    this.peek(false);
  }

  setWindow([level, width]) {
    const window = Number.isFinite(level + width) ? { level, width: Math.max(width, 1) } : this.views.scene.window;
    this.views.scene.window = window;
    byId("level").valueAsNumber = Math.round(window.level);
    byId("width").valueAsNumber = Math.round(window.width);
    const isPreset = (title) => `${this.windows[title]}` === `${[window.level, window.width]}`;
    this.windowChoice.value = Object.keys(this.windows).find(isPreset);
    this.views.repaint();
  }

  // Hide every layer for a moment, or show those that are switched on.
  peek(bare) {
    for (const [n, layer] of this.views.scene.layers.entries()) {
      layer.shown = !bare && !this.layerButtons[n].hidden && this.layerButtons[n].ariaPressed === "true";
    }
    this.views.scene.crosshair = !bare;
    this.views.repaint();
  }

  #zoom(factor) {
    this.views.active.zoomAbout(this.views.scene.cursor, factor);
    this.views.active.redraw();
  }
}
