// The viewers of a report, which carries its volumes in itself, as report/viewer.py packs them.
// Those of one group share their controls, and move together.
import { PLANES, PlaneView, SLICE_KEYS, clamp, cssColour, followClickOrDrag, followWheel, planeCaption, stepCursor } from "viewer-view";

// The embedded greys are windowed already.
const AS_STORED = { level: 128, width: 255 };
const NO_BAND = { name: "", title: "No density band", parts: {}, shown: false, ofInterval: [] };

export async function inflated(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length).map((_, i) => letters.charCodeAt(i));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function unpackGreys({ sheets, width, height, pitch }, slices) {
  const greys = new Uint8Array(slices * height * width);
  const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  let next = 0;
  for (const text of sheets) {
    const sheet = new Image();
    await new Promise((onload) => Object.assign(sheet, { onload, src: `data:image/jpeg;base64,${text}` }));
    Object.assign(context.canvas, { width, height: sheet.height });
    context.drawImage(sheet, 0, 0);
    for (let top = 0; top < sheet.height; top += pitch) {
      const pixels = context.getImageData(0, top, width, height).data;
      for (let i = 0; i < pixels.length; i += 4) greys[next++] = pixels[i];
    }
  }
  return greys;
}

// Each voxel's interval of density, from 1, or 0 outside the lungs. They are stored for the lung
// voxels of every `step`-th row and column, and spread from there.
async function unpackIntervals({ intervals, step }, lungs, [slices, rows, columns]) {
  const [stored, volume] = [await inflated(intervals), new Uint8Array(lungs.length)];
  for (let z = 0, next = 0; z < slices; z++) {
    for (let y = 0; y < rows; y++) {
      const [row, sampledRow] = [(z * rows + y) * columns, (z * rows + y - (y % step)) * columns];
      for (let x = 0; x < columns; x++) {
        if (!lungs[row + x]) continue;
        const sample = sampledRow + x - (x % step);
        volume[row + x] = sample === row + x ? stored[next++] + 1 : volume[sample];
      }
    }
  }
  return volume;
}

function cut(volume, shape, axis, index) {
  const [slices, rows, columns] = shape;
  const area = rows * columns;
  if (axis === 0) return { values: volume.subarray(index * area, (index + 1) * area), width: columns, height: rows };
  const [width, first, step] = axis === 1 ? [columns, index * columns, 1] : [rows, index, columns];
  const values = new Uint8Array(slices * width);
  for (let slice = 0, next = 0; slice < slices; slice++) {
    for (let x = 0; x < width; x++) values[next++] = volume[slice * area + first + x * step];
  }
  return { values, width, height: slices };
}

class EmbeddedVolume {
  #data;
  #intervals;
  #greys = [];

  constructor(data) {
    this.#data = data;
    this.labels = Promise.all(data.layers.map(({ labels }) => inflated(labels)));
  }

  // A window is unpacked when it is first asked for, and so are the bands.
  async picture(axis, index, windowNumber, band) {
    const { shape, windows } = this.#data;
    const packed = windows[windowNumber];
    this.#greys[windowNumber] ??= unpackGreys(packed, shape[0]);
    const greys = await this.#greys[windowNumber];
    const greyShape = [shape[0], packed.height, packed.width];
    const greyIndex = Math.floor(((index + 0.5) * greyShape[axis]) / shape[axis]);
    const labels = (await this.labels).map((volume) => cut(volume, shape, axis, index).values);
    if (band.shown) labels.push(await this.#bandLabels(axis, index, band));
    return { index, labels, ...cut(greys, greyShape, axis, greyIndex) };
  }

  async #bandLabels(axis, index, { ofInterval }) {
    const { shape, layers, bands } = this.#data;
    const lungs = (await this.labels)[layers.findIndex(({ name }) => name === "lobes")];
    this.#intervals ??= unpackIntervals(bands, lungs, shape);
    return cut(await this.#intervals, shape, axis, index).values.map((interval) => interval && ofInterval[interval - 1]);
  }
}

class ViewerGroup {
  axis = 0;
  windowNumber = 0;
  crosshair = false;
  band = NO_BAND;
  onToggle = () => {};

  constructor(elements) {
    const volumes = elements.map((element) => JSON.parse(element.querySelector("script").textContent));
    this.data = volumes[0];
    this.shape = this.data.shape;
    this.cursor = this.fromScan(this.data.start);
    // Layers of one name are switched together.
    this.layers = volumes.flatMap(({ layers }) => layers);
    this.bar = Object.assign(document.createElement("div"), { className: "viewer-controls screen-only" });
    this.legend = document.getElementById(`${elements[0].id}-legend`);
    this.panes = elements.map((element, n) => this.mountPane(element, volumes[n]));
    for (const { view } of this.panes) view.camera = this.panes[0].view.camera;
    this.mountControls(elements);
    this.writeLegend();
    this.ready = this.update().then(() => {
      for (const element of elements) element.dataset.ready = "";
    });
  }

  fromScan(voxel) {
    const { origin, steps } = this.data.scan;
    return voxel.map((index, n) => clamp(Math.round((index - origin[n]) / steps[n]), 0, this.shape[n] - 1));
  }

  caption(axis, index) {
    const { origin, steps, shape } = this.data.scan;
    const inScan = Math.round(origin[axis] + index * steps[axis]);
    return [
      planeCaption(PLANES[axis].title, axis, inScan, shape[axis]),
      axis === 2 && { R: "right lung", L: "left lung" }[this.data.sides[index]],
      steps[0] > 1 && `skips slices: shows 1 in ${steps[0]}`,
    ].filter(Boolean).join(" · ");
  }

  mountPane(element, data) {
    const scene = { ...data, cursor: this.cursor, window: AS_STORED, caption: this.caption.bind(this) };
    const stage = element.querySelector(".viewer-stage");
    const view = new PlaneView(stage, scene, this.axis);
    const redraw = () => {
      for (const pane of this.panes) pane.view.redraw();
    };
    const wheel = { wanted: () => this.inUse, moved: () => this.update(), zoomed: redraw };
    followWheel(view, wheel);
    stage.addEventListener("pointerdown", (press) => {
      if (press.button) return;
      const placesCrosshair = this.inUse;
      const pan = (_, x, y) => {
        view.pan(x, y);
        redraw();
      };
      followClickOrDrag(stage, press, pan, (release) => {
        const under = view.voxelAt(release);
        if (placesCrosshair && under) this.goTo(under.voxel);
      });
    });
    stage.addEventListener("dblclick", () => this.turn((this.axis + 1) % PLANES.length));
    stage.addEventListener("pointermove", (event) => {
      const under = view.voxelAt(event);
      element.querySelector(".pointed").value = under ? view.titlesAt(under.offset).join(", ") : "";
    });
    return { view, wheel, layers: data.layers, volume: new EmbeddedVolume(data) };
  }

  // Until the viewer or a control of it is clicked, the wheel scrolls the page past it.
  get inUse() {
    return [this.bar, ...this.panes.map(({ view }) => view.element)].some((part) => part.contains(document.activeElement));
  }

  mountControls(elements) {
    const { bar, panes: [first] } = this;
    followWheel(first.view, { ...first.wheel, over: bar });
    // Safari gives a clicked button no focus. One that was pressed by a key keeps it.
    bar.addEventListener("click", ({ target, detail }) => {
      if (detail && !(target instanceof HTMLSelectElement || target instanceof HTMLOptionElement)) first.view.element.focus({ preventScroll: true });
    });
    const keys = { 0: () => this.fit(), w: () => this.setWindow(this.windowNumber + 1) };
    this.buttons = new Map();
    const addButton = (title, key, action, isPressed) => {
      const button = Object.assign(document.createElement("button"), { textContent: title, onclick: action });
      if (!keys[key]) keys[key] = action;
      if (keys[key] === action || key === "w") button.title = `Key: ${key.toUpperCase()}`;
      this.buttons.set(bar.appendChild(button), isPressed);
    };
    PLANES.forEach(({ title }, axis) => {
      addButton(title, title[0].toLowerCase(), () => this.turn(axis), () => this.axis === axis);
    });
    this.slider = Object.assign(document.createElement("input"), { type: "range", min: 0, ariaLabel: "Slice" });
    bar.appendChild(this.slider).addEventListener("input", () => {
      stepCursor(this, this.axis, this.slider.valueAsNumber - this.position);
      this.update();
    });
    this.data.windows.forEach(({ title }, n) => {
      addButton(`${title} window`, "w", () => this.setWindow(n), () => this.windowNumber === n);
    });
    for (const layer of new Map(this.layers.map((each) => [each.name, each])).values()) {
      addButton(layer.title, layer.title[0].toLowerCase(), () => this.toggle(layer), () => layer.shown);
    }
    if (this.data.bands) bar.append(this.bandMenu([NO_BAND, ...this.data.bands.choices]));
    for (const [key, slices] of Object.entries(SLICE_KEYS)) {
      keys[key] = () => {
        stepCursor(this, this.axis, slices);
        this.update();
      };
    }
    elements[0].parentElement.before(bar);
    for (const element of [bar, ...elements]) {
      element.addEventListener("keydown", (event) => {
        const action = keys[event.key] ?? keys[event.key.toLowerCase()];
        if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target instanceof HTMLSelectElement) return;
        event.preventDefault();
        action();
      });
    }
  }

  bandMenu(choices) {
    const menu = Object.assign(document.createElement("select"), { ariaLabel: "Density band" });
    menu.append(...choices.map(({ title }) => new Option(title)));
    menu.addEventListener("change", () => {
      this.band = choices[menu.selectedIndex];
      this.update().then(() => this.writeLegend());
    });
    return menu;
  }

  // Of what is shown, and only the parts that the scan has.
  async writeLegend() {
    const volumes = await this.panes[0].volume.labels;
    const entries = this.panes[0].view.scene.layers.flatMap(({ parts, shown }, n) =>
      Object.entries(shown ? parts : {}).filter(([label]) => !volumes[n] || volumes[n].includes(Number(label))),
    );
    this.legend?.replaceChildren(
      ...entries.map(([, { title, colour }]) => {
        const [entry, swatch] = [document.createElement("span"), document.createElement("i")];
        swatch.className = "swatch";
        swatch.style.setProperty("--fill", cssColour(colour));
        entry.append(swatch, title);
        return entry;
      }),
    );
  }

  // The slider's place, which for axial slices counts from the head.
  get position() {
    return this.axis === 0 ? this.shape[0] - 1 - this.cursor[0] : this.cursor[this.axis];
  }

  goTo(voxel) {
    Object.assign(this.cursor, voxel);
    this.crosshair = true;
    this.update();
  }

  turn(axis) {
    this.axis = axis;
    this.fit();
  }

  fit() {
    this.panes[0].view.fit();
    for (const { view } of this.panes) view.camera = this.panes[0].view.camera;
    this.update();
  }

  setWindow(number) {
    this.windowNumber = number % this.data.windows.length;
    this.update();
  }

  toggle({ name, shown }) {
    for (const layer of this.layers) if (layer.name === name) layer.shown = !shown;
    this.update();
    this.writeLegend();
    this.onToggle();
  }

  async update() {
    const { axis, windowNumber, band } = this;
    const turn = Symbol();
    this.latest = turn;
    Object.assign(this.slider, { max: this.shape[axis] - 1, value: this.position });
    for (const [button, isPressed] of this.buttons) button.setAttribute("aria-pressed", isPressed());
    const pictures = await Promise.all(
      this.panes.map(({ volume }) => volume.picture(axis, this.cursor[axis], windowNumber, band)),
    );
    if (turn !== this.latest) return;
    this.panes.forEach(({ view, layers }, n) => {
      view.axis = axis;
      view.scene.layers = band.shown ? [...layers, band] : layers;
      view.scene.crosshair = this.crosshair;
      view.show(pictures[n]);
      view.element.querySelector(".pointed").value = "";
    });
  }
}

// Each viewer's element and group, by the address that links to it.
export const viewers = new Map();
const figures = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".viewer")]);
for (const element of figures) element.hidden = false;
const groupName = ({ dataset, id }) => dataset.group || id;
for (const name of new Set(figures.map(groupName))) {
  const elements = figures.filter((element) => groupName(element) === name);
  const group = new ViewerGroup(elements);
  for (const element of elements) viewers.set(`#${element.id}`, { group, element });
}
document.addEventListener("click", (event) => {
  const link = /** @type {Element} */ (event.target).closest("a[data-voxel]");
  const { group, element } = viewers.get(link?.getAttribute("href")) ?? {};
  if (!group) return;
  event.preventDefault();
  group.goTo(group.fromScan(link.getAttribute("data-voxel").split(",").map(Number)));
  group.turn(0);
  element.scrollIntoView({ block: "center" });
  element.querySelector(".viewer-stage").focus({ preventScroll: true });
});
