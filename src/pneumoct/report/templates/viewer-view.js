// One plane of a scan on the screen, with its layers and crosshair, and the gestures that move it.
// Reports and the editor share this module. It imports nothing, so that a report can embed it.
//
// Array axes run to the head, the back and the patient's left. A plane is named by the axis that
// it cuts. Voxels are [slice, row, column], and whole at their centres.

/**
 * @typedef {object} Layer
 * @property {string} name
 * @property {string} title
 * @property {boolean} outline
 * @property {boolean} shown
 * @property {number} opacity Of a layer that is filled.
 * @property {Record<number, { title: string, colour: number[] }>} parts By label.
 *
 * @typedef {object} Scene What views share.
 * @property {number[]} shape
 * @property {number[]} spacing
 * @property {string[]} letters The two ends of each axis.
 * @property {Layer[]} layers
 * @property {{ level: number, width: number }} window
 * @property {number[]} cursor
 * @property {boolean} crosshair
 * @property {number[][]} [box] The start and stop of each axis that fill a view at first.
 * @property {(axis: number, index: number) => string} caption
 *
 * @typedef {object} Picture One plane. `values` may be coarser than the scene's grid.
 * @property {number} index
 * @property {Uint8Array | Int16Array} values
 * @property {number} width
 * @property {number} height
 * @property {Uint8Array[]} labels For each layer, on the scene's grid.
 * @property {number} [edition] Of the masks, in the editor.
 */

export const PLANES = [
  { title: "Axial", rows: 1, columns: 2 },
  { title: "Coronal", rows: 0, columns: 2 },
  { title: "Sagittal", rows: 0, columns: 1 },
];
const CLICK_PIXELS = 4;
const OUTLINE_PIXELS = 1.4;
const ZOOM_RANGE = [0.5, 24];
const WHEEL_PIXELS_PER_SLICE = 30;
const WHEEL_PIXELS_PER_LINE = 40;
const ZOOM_PER_WHEEL_PIXEL = 0.002;

export const cssColour = (colour) => `rgb(${colour.join(" ")})`;

// Each canvas keeps its pixels, since a new megabyte for each slice slows scrolling.
const images = new WeakMap();

function pixelsFor(canvas, width, height) {
  if (!images.has(canvas) || canvas.width !== width || canvas.height !== height) {
    images.set(Object.assign(canvas, { width, height }), new ImageData(width, height));
  }
  return new Int32Array(images.get(canvas).data.buffer);
}

const putPixels = (canvas) => canvas.getContext("2d").putImageData(images.get(canvas), 0, 0);

function paintGreys(canvas, { values, width, height }, { level, width: range }) {
  const pixels = pixelsFor(canvas, width, height);
  const gain = 255 / range;
  const offset = 128 - gain * level;
  for (let i = 0; i < pixels.length; i++) {
    const grey = clamp((values[i] * gain + offset) | 0, 0, 255);
    pixels[i] = (255 << 24) | (grey << 16) | (grey << 8) | grey;
  }
  putPixels(canvas);
}

// Where layers overlap, the later one is on top.
function paintFills(canvas, { labels }, layers, width, height) {
  const pixels = pixelsFor(canvas, width, height).fill(0);
  for (const [number, layer] of layers.entries()) {
    if (layer.outline || !layer.shown) continue;
    const palette = new Int32Array(256);
    for (const [label, { colour: [red, green, blue] }] of Object.entries(layer.parts)) {
      palette[label] = ((255 * layer.opacity) << 24) | (blue << 16) | (green << 8) | red;
    }
    fillLabels(pixels, labels[number], palette);
  }
  putPixels(canvas);
}

function fillLabels(pixels, labels, palette) {
  for (let i = 0; i < pixels.length; i++) if (labels[i]) pixels[i] = palette[labels[i]];
}

// Each label's border as thin rectangles just inside it, so that both sides of a fissure show.
// Sizes are in pixels of the plane.
function outlinePaths(labels, width, height, thickX, thickY) {
  const paths = new Map();
  const add = (label, ...rectangle) => {
    if (!paths.has(label)) paths.set(label, new Path2D());
    paths.get(label).rect(...rectangle);
  };
  // A straight stretch of border is one rectangle. `outward` is the step to the pixel outside it.
  const addStretch = (i, outward) => {
    const [x, y, upright] = [i % width, Math.floor(i / width), Math.abs(outward) === 1];
    const along = upright ? width : 1;
    const isBorder = (pixel) => labels[pixel] === labels[i] && labels[pixel + outward] !== labels[i];
    if ((upright || x > 0) && isBorder(i - along)) return;
    let length = 1;
    while ((upright || x + length < width) && isBorder(i + length * along)) length++;
    if (upright) add(labels[i], outward < 0 ? x : x + 1 - thickX, y, thickX, length);
    else add(labels[i], x, outward < 0 ? y : y + 1 - thickY, length, thickY);
  };
  for (let i = 0; i < width * height; i++) {
    const label = labels[i];
    if (!label) continue;
    if (labels[i - 1] !== label) addStretch(i, -1);
    if (labels[i + 1] !== label) addStretch(i, 1);
    if (labels[i - width] !== label) addStretch(i, -width);
    if (labels[i + width] !== label) addStretch(i, width);
  }
  return paths;
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class PlaneView {
  #greys = document.createElement("canvas");
  #fills = document.createElement("canvas");
  #parts = {};
  /** @type {Picture} */
  picture = null;
  /** @type {() => ((context: CanvasRenderingContext2D) => void) | null} Draws on top, in screen pixels. */
  decoration = () => null;

  /** @param {HTMLElement} element @param {Scene} scene @param {number} axis */
  constructor(element, scene, axis) {
    this.element = element;
    this.scene = scene;
    this.axis = axis;
    element.classList.add("plane-view");
    const tags = { image: "canvas", marks: "canvas", across: "div", down: "div" };
    for (const name of [...Object.keys(tags), "left", "right", "top", "bottom", "caption"]) {
      const part = document.createElement(tags[name] ?? "span");
      part.className = name;
      this.#parts[name] = element.appendChild(part);
    }
    this.fit();
    new ResizeObserver(() => this.redraw()).observe(element);
  }

  get plane() {
    return PLANES[this.axis];
  }

  // Fill the view with a box of voxels, by default the scene's own or else all of them.
  fit(box = this.scene.box ?? this.scene.shape.map((size) => [0, size])) {
    const centre = box.map(([start, stop]) => (start + stop - 1) / 2);
    this.camera = { centre, extent: box.map(([start, stop]) => stop - start), zoom: 1 };
  }

  get pixelsPerMm() {
    const { rows, columns } = this.plane;
    const [height, width] = [rows, columns].map((n) => this.camera.extent[n] * this.scene.spacing[n]);
    const { clientWidth, clientHeight } = this.element;
    return this.camera.zoom * Math.min(clientWidth / width, clientHeight / height);
  }

  // Screen pixels for each voxel, across and down. The head is up, so slices count against y.
  get #steps() {
    const { rows, columns } = this.plane;
    const [spacing, scale] = [this.scene.spacing, this.pixelsPerMm];
    return [scale * spacing[columns], scale * spacing[rows] * (rows === 0 ? -1 : 1)];
  }

  toScreen(voxel) {
    const { rows, columns } = this.plane;
    const [[across, down], centre] = [this.#steps, this.camera.centre];
    return [
      this.element.clientWidth / 2 + (voxel[columns] - centre[columns]) * across,
      this.element.clientHeight / 2 + (voxel[rows] - centre[rows]) * down,
    ];
  }

  // The point under the pointer, on the slice that is shown. It may lie outside the scan.
  pointAt({ clientX, clientY }) {
    const { rows, columns } = this.plane;
    const { left, top, width, height } = this.element.getBoundingClientRect();
    const [[across, down], point] = [this.#steps, [...this.camera.centre]];
    point[columns] += (clientX - left - width / 2) / across;
    point[rows] += (clientY - top - height / 2) / down;
    point[this.axis] = this.picture?.index ?? this.scene.cursor[this.axis];
    return point;
  }

  // The voxel under the pointer, with its place in the picture's arrays, or null.
  voxelAt(event) {
    const { rows, columns } = this.plane;
    const [voxel, shape] = [this.pointAt(event).map(Math.round), this.scene.shape];
    if (!this.picture || voxel.some((index, n) => !(index >= 0 && index < shape[n]))) return null;
    return { voxel, offset: voxel[rows] * shape[columns] + voxel[columns] };
  }

  titlesAt(offset) {
    const { labels } = this.picture;
    return this.scene.layers.flatMap(({ parts }, n) => parts[labels[n][offset]]?.title ?? []);
  }

  pan(pixelsX, pixelsY) {
    const [across, down] = this.#steps;
    this.camera.centre[this.plane.columns] -= pixelsX / across;
    this.camera.centre[this.plane.rows] -= pixelsY / down;
  }

  // The point stays where it is on the screen.
  zoomAbout(point, factor) {
    const before = this.toScreen(point);
    this.camera.zoom = clamp(this.camera.zoom * factor, ...ZOOM_RANGE);
    const after = this.toScreen(point);
    this.pan(before[0] - after[0], before[1] - after[1]);
  }

  // Also for a picture that has changed, or whose window or layers have.
  show(picture = this.picture) {
    if (!picture) return;
    const { shape, layers, window } = this.scene;
    this.picture = picture;
    paintGreys(this.#greys, picture, window);
    paintFills(this.#fills, picture, layers, shape[this.plane.columns], shape[this.plane.rows]);
    this.redraw();
  }

  // After a change of zoom, pan or size.
  redraw() {
    if (!this.picture || !this.element.clientWidth) return;
    const { shape, layers } = this.scene;
    const [width, height] = [shape[this.plane.columns], shape[this.plane.rows]];
    const [across, down] = this.#steps;
    const context = this.#cleared(this.#parts.image);
    context.transform(across, 0, 0, down, ...this.toScreen([-0.5, -0.5, -0.5]));
    context.drawImage(this.#greys, 0, 0, width, height);
    context.imageSmoothingEnabled = false;
    context.drawImage(this.#fills, 0, 0);
    const [thickX, thickY] = [across, down].map((step) => OUTLINE_PIXELS / Math.abs(step));
    layers.forEach((layer, n) => {
      if (!layer.outline || !layer.shown) return;
      for (const [label, path] of outlinePaths(this.picture.labels[n], width, height, thickX, thickY)) {
        context.fillStyle = cssColour(layer.parts[label].colour);
        context.fill(path);
      }
    });
    this.#writeTexts();
    this.redrawMarks();
  }

  // After a move of the crosshair or the pointer.
  redrawMarks() {
    if (!this.picture) return;
    // The crosshair is two elements, since redrawing a canvas for it would slow scrolling.
    const { across, down, marks } = this.#parts;
    const [x, y] = this.toScreen(this.scene.cursor).map(Math.floor);
    for (const line of [across, down]) {
      line.hidden = !this.scene.crosshair;
      line.style.setProperty("--x", `${x}px`);
      line.style.setProperty("--y", `${y}px`);
    }
    const decorate = this.decoration();
    marks.hidden = !decorate;
    if (decorate) decorate(this.#cleared(marks));
  }

  #writeTexts() {
    const { letters, caption } = this.scene;
    const { rows, columns } = this.plane;
    const [left, right] = letters[columns];
    const [top, bottom] = rows === 0 ? [...letters[rows]].reverse() : letters[rows];
    const texts = { left, right, top, bottom, caption: caption(this.axis, this.picture.index) };
    for (const [name, text] of Object.entries(texts)) {
      if (this.#parts[name].textContent !== text) this.#parts[name].textContent = text;
    }
  }

  #cleared(canvas) {
    const width = Math.round(this.element.clientWidth * devicePixelRatio);
    const height = Math.round(this.element.clientHeight * devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d", { alpha: canvas === this.#parts.marks });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, width / devicePixelRatio, height / devicePixelRatio);
    context.imageSmoothingEnabled = true;
    return context;
  }
}

// Such as "Axial 41 of 133". Axial slices are counted from the head, as in the report.
export function planeCaption(title, axis, index, count) {
  return `${title} ${axis === 0 ? count - index : index + 1} of ${count}`;
}

// Slices towards the feet, the back or the patient's left.
export const SLICE_KEYS = {
  ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1,
  PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity,
};

export function stepCursor(scene, axis, slices) {
  const wanted = scene.cursor[axis] + (axis === 0 ? -slices : slices);
  scene.cursor[axis] = clamp(wanted, 0, scene.shape[axis] - 1);
}

// The wheel steps the cursor through the slices, and zooms with Ctrl, which a pinch also sends.
/** @param {PlaneView} view */
export function followWheel(view, { moved, zoomed, wanted = () => true, over = view.element }) {
  let scrolled = 0;
  over.addEventListener("wheel", (event) => {
    if (!wanted()) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? WHEEL_PIXELS_PER_LINE : 1);
    if (event.ctrlKey || event.metaKey) {
      view.zoomAbout(view.pointAt(event), Math.exp(-pixels * ZOOM_PER_WHEEL_PIXEL));
      zoomed();
      return;
    }
    // A mouse notch is one slice; a trackpad's many small steps add up to one.
    scrolled += pixels;
    if (Math.abs(scrolled) >= WHEEL_PIXELS_PER_SLICE) {
      stepCursor(view.scene, view.axis, Math.sign(scrolled));
      scrolled = 0;
      moved();
    }
  }, { passive: false });
}

// Follow the pointer from a press to its release. `move` also gets the pixels since its last call.
export function followDrag(element, press, move, release = (_event) => {}) {
  const ended = new AbortController();
  const listen = (name, action) => element.addEventListener(name, action, { signal: ended.signal });
  let last = press;
  element.setPointerCapture(press.pointerId);
  listen("pointermove", (event) => {
    move(event, event.clientX - last.clientX, event.clientY - last.clientY);
    last = event;
  });
  for (const name of ["pointerup", "pointercancel"]) {
    listen(name, (event) => {
      ended.abort();
      release(event);
    });
  }
}

// A press that is released where it began is a click.
export function followClickOrDrag(element, press, move, click) {
  followDrag(element, press, move, (release) => {
    const still = Math.hypot(release.clientX - press.clientX, release.clientY - press.clientY) < CLICK_PIXELS;
    if (still && release.type === "pointerup") click(release);
  });
}
