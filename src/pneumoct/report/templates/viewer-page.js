// The viewers of a report, which carries its volumes in itself, as report/viewer.py packs them.
// Those of one group share their controls, and move together.
import { PLANES, PlaneView, SLICE_KEYS, clamp, followDrag, followWheel, planeCaption, stepCursor } from "viewer-view";

// The embedded greys are windowed already.
const AS_STORED = { level: 128, width: 255 };
const CLICK_PIXELS = 4;

const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

async function unpackLabels(text, size) {
  const inflated = new Blob([bytesOf(text)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const labels = new Uint8Array(size);
  let next = 0;
  for (const run of new Uint32Array(await new Response(inflated).arrayBuffer())) {
    const length = run >>> 8;
    labels.fill(run & 255, next, next + length);
    next += length;
  }
  return labels;
}

async function unpackGreys({ sheets, width, height }, slices) {
  const greys = new Uint8Array(slices * height * width);
  const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  let next = 0;
  for (const text of sheets) {
    const sheet = new Image();
    await new Promise((onload) => Object.assign(sheet, { onload, src: `data:image/jpeg;base64,${text}` }));
    Object.assign(context.canvas, { width, height: sheet.height });
    context.drawImage(sheet, 0, 0);
    const pixels = context.getImageData(0, 0, width, sheet.height).data;
    for (let i = 0; i < pixels.length; i += 4) greys[next++] = pixels[i];
  }
  return greys;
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
  #labels;
  #greys = [];

  constructor(data) {
    const size = data.shape.reduce((product, side) => product * side);
    this.#data = data;
    this.#labels = Promise.all(data.layers.map(({ runs }) => unpackLabels(runs, size)));
  }

  // A window is unpacked when it is first asked for.
  async picture(axis, index, windowNumber) {
    const { shape, windows } = this.#data;
    const packed = windows[windowNumber];
    this.#greys[windowNumber] ??= unpackGreys(packed, shape[0]);
    const greys = await this.#greys[windowNumber];
    const greyShape = [shape[0], packed.height, packed.width];
    const greyIndex = Math.floor(((index + 0.5) * greyShape[axis]) / shape[axis]);
    const labels = (await this.#labels).map((volume) => cut(volume, shape, axis, index).values);
    return { index, labels, ...cut(greys, greyShape, axis, greyIndex) };
  }
}

class ViewerGroup {
  axis = 0;
  windowNumber = 0;
  crosshair = false;

  constructor(elements) {
    const volumes = elements.map((element) => JSON.parse(element.querySelector("script").textContent));
    this.data = volumes[0];
    this.shape = this.data.shape;
    this.cursor = this.fromScan(this.data.start);
    // Layers of one name are switched together.
    this.layers = volumes.flatMap(({ layers }) => layers);
    this.panes = elements.map((element, n) => this.mountPane(element, volumes[n]));
    for (const { view } of this.panes) view.camera = this.panes[0].view.camera;
    this.mountControls(elements);
    this.update().then(() => {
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
    // Until it is clicked, the wheel scrolls the page past the viewer.
    const wanted = () => this.panes.some((pane) => pane.view.element === document.activeElement);
    followWheel(view, { wanted, moved: () => this.update(), zoomed: redraw });
    stage.addEventListener("pointerdown", (press) => {
      if (press.button) return;
      const placesCrosshair = wanted();
      const pan = (_, x, y) => {
        view.pan(x, y);
        redraw();
      };
      followDrag(stage, press, pan, (release) => {
        const still = Math.hypot(release.clientX - press.clientX, release.clientY - press.clientY) < CLICK_PIXELS;
        const under = view.voxelAt(release);
        if (placesCrosshair && still && under) this.goTo(under.voxel);
      });
    });
    stage.addEventListener("dblclick", () => this.turn((this.axis + 1) % PLANES.length));
    stage.addEventListener("pointermove", (event) => {
      const under = view.voxelAt(event);
      element.querySelector(".pointed").value = under ? view.titlesAt(under.offset).join(", ") : "";
    });
    return { view, volume: new EmbeddedVolume(data) };
  }

  mountControls(elements) {
    const bar = Object.assign(document.createElement("div"), { className: "viewer-controls screen-only" });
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
    for (const [key, slices] of Object.entries(SLICE_KEYS)) {
      keys[key] = () => {
        stepCursor(this, this.axis, slices);
        this.update();
      };
    }
    (elements.length > 1 ? elements[0].parentElement : elements[0]).before(bar);
    for (const element of [bar, ...elements]) {
      element.addEventListener("keydown", (event) => {
        const action = keys[event.key] ?? keys[event.key.toLowerCase()];
        if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
        event.preventDefault();
        action();
      });
    }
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
  }

  async update() {
    const { axis, windowNumber } = this;
    const turn = Symbol();
    this.latest = turn;
    Object.assign(this.slider, { max: this.shape[axis] - 1, value: this.position });
    for (const [button, isPressed] of this.buttons) button.setAttribute("aria-pressed", isPressed());
    const pictures = await Promise.all(
      this.panes.map(({ volume }) => volume.picture(axis, this.cursor[axis], windowNumber)),
    );
    if (turn !== this.latest) return;
    this.panes.forEach(({ view }, n) => {
      view.axis = axis;
      view.scene.crosshair = this.crosshair;
      view.show(pictures[n]);
      view.element.querySelector(".pointed").value = "";
    });
  }
}

const groups = new Map();
const viewers = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".viewer")]);
for (const element of viewers) element.hidden = false;
const groupName = ({ dataset, id }) => dataset.group || id;
for (const name of new Set(viewers.map(groupName))) {
  const elements = viewers.filter((element) => groupName(element) === name);
  const group = new ViewerGroup(elements);
  for (const element of elements) groups.set(`#${element.id}`, { group, element });
}
document.addEventListener("click", (event) => {
  const link = /** @type {Element} */ (event.target).closest("a[data-voxel]");
  const { group, element } = groups.get(link?.getAttribute("href")) ?? {};
  if (!group) return;
  event.preventDefault();
  group.goTo(group.fromScan(link.getAttribute("data-voxel").split(",").map(Number)));
  group.turn(0);
  element.scrollIntoView({ block: "center" });
  element.querySelector(".viewer-stage").focus({ preventScroll: true });
});

// The report of a scan has a button that copies its findings.
const copy = document.getElementById("copy");
copy?.addEventListener("click", () => {
  getSelection().selectAllChildren(document.getElementById("sentences"));
  // The newer clipboard interface is missing on pages that an intranet serves without TLS.
  if (document.execCommand("copy")) copy.textContent = "Copied";
});
