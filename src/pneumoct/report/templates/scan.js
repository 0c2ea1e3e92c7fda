// The report of a scan: its 3D view, which shows the layers of the slice viewer, and its Copy button.
import { dot, meshesOf, paintSurfaces, viewAxes } from "surfaces";
import { inflated, viewers } from "viewer-page";
import { clamp, followClickOrDrag } from "viewer-view";

const DEGREES_PER_PIXEL = 0.6;
const DEGREES_PER_KEY = 15;
const TURN_KEYS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// For each screen pixel, which smooths the edges of a picture that stands still.
const FINE_PIXELS = 2;
const PRINT_PIXELS = 640;
const SIDES = [
  { letter: "R", name: "the right", way: [-1, 0, 0] },
  { letter: "L", name: "the left", way: [1, 0, 0] },
  { letter: "I", name: "below", way: [0, -1, 0] },
  { letter: "S", name: "above", way: [0, 1, 0] },
  { letter: "P", name: "behind", way: [0, 0, -1] },
  { letter: "A", name: "the front", way: [0, 0, 1] },
];

class View3D {
  azimuth = 0;
  elevation = 0;
  #meshes = new Map();
  #frame = 0;
  /** @type {(x: number, y: number) => number[] | null} The voxel at a share of the picture's sides. */
  #voxelAt;

  /** `labels` has the volume of each of the layers of the viewer `slices`. */
  constructor(element, slices, labels) {
    this.slices = slices;
    this.labels = labels;
    this.styles = JSON.parse(element.dataset.styles);
    this.extent = [2, 0, 1].map((n) => slices.shape[n] * slices.data.spacing[n]);
    this.figure = element;
    this.stage = element.querySelector("canvas");
    element.hidden = false;
    this.followGestures();
    slices.onToggle = () => this.redraw();
    new ResizeObserver(() => this.redraw()).observe(this.stage);
  }

  // Those of a layer are made when it is first shown.
  get meshes() {
    return this.slices.layers.flatMap(({ name, shown, parts }, n) => {
      if (!shown || !this.styles[name]) return [];
      if (!this.#meshes.has(name)) this.#meshes.set(name, meshesOf(this.labels[n], this.slices.data, parts, this.styles[name]));
      return this.#meshes.get(name);
    });
  }

  followGestures() {
    const turned = (_, x, y) => this.turn(-x * DEGREES_PER_PIXEL, y * DEGREES_PER_PIXEL, 1);
    const clicked = ({ offsetX, offsetY }) => {
      const voxel = this.#voxelAt?.(offsetX / this.stage.clientWidth, offsetY / this.stage.clientHeight);
      if (voxel) this.slices.goTo(voxel);
    };
    this.stage.addEventListener("pointerdown", (press) => press.button || followClickOrDrag(this.stage, press, turned, clicked));
    this.stage.addEventListener("lostpointercapture", () => this.redraw());
    this.stage.addEventListener("keydown", (event) => {
      const degrees = event.key === "0" ? [-this.azimuth, -this.elevation] : TURN_KEYS[event.key]?.map((sign) => sign * DEGREES_PER_KEY);
      if (!degrees || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      this.turn(degrees[0], degrees[1]);
    });
  }

  turn(azimuth, elevation, fineness = FINE_PIXELS) {
    this.azimuth += azimuth;
    this.elevation = clamp(this.elevation + elevation, -90, 90);
    this.redraw(fineness);
  }

  redraw(fineness = FINE_PIXELS) {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => {
      const [width, height] = [this.stage.clientWidth, this.stage.clientHeight].map((side) => side * fineness);
      if (!width) return;
      this.#voxelAt = this.draw(this.figure, width, height, this.azimuth, this.elevation);
      this.figure.dataset.ready = "";
    });
  }

  // Into a figure's canvas and caption. Returns what finds the voxel under a point of it.
  draw(figure, width, height, azimuth, elevation) {
    const axes = viewAxes(azimuth, elevation);
    const [across, up, deep] = this.extent;
    const centre = [across / 2, up / 2, -deep / 2];
    // The same at every turn, so that the lungs do not seem to breathe.
    const pixelsPerMm = Math.min(width / Math.max(across, deep), height / (1.1 * up));
    const image = new ImageData(width, height);
    const nearness = paintSurfaces(image, this.meshes, { axes, centre, pixelsPerMm });
    const context = Object.assign(figure.querySelector("canvas"), { width, height }).getContext("2d");
    context.putImageData(image, 0, 0);
    markSides(context, axes);
    const facing = SIDES.reduce((best, side) => (dot(side.way, axes[2]) > dot(best.way, axes[2]) ? side : best));
    figure.querySelector("output").value = `From ${facing.name}`;
    return (x, y) => {
      const near = nearness[Math.floor(y * height) * width + Math.floor(x * width)];
      if (!Number.isFinite(near)) return null;
      // A little below the surface, so as to be within it.
      const seen = [((x - 0.5) * width) / pixelsPerMm, ((0.5 - y) * height) / pixelsPerMm, near - 3];
      const [left, head, front] = centre.map((mm, n) => mm + dot(seen, axes.map((axis) => axis[n])));
      const { shape, spacing } = this.slices.data;
      return [head, -front, left].map((mm, n) => clamp(Math.round(mm / spacing[n]), 0, shape[n] - 1));
    };
  }

  // On paper it cannot be turned, so it is shown from three sides.
  drawForPrint(element) {
    element.hidden = false;
    for (const [n, figure] of element.querySelectorAll("figure").entries()) {
      this.draw(figure, PRINT_PIXELS, PRINT_PIXELS, this.azimuth + 90 * n, this.elevation);
    }
  }
}

function markSides(context, axes) {
  const [right, up] = axes;
  const { width, height } = context.canvas;
  const size = Math.min(width, height) / 24;
  Object.assign(context, { font: `700 ${size}px system-ui, sans-serif`, fillStyle: "#1b2530", textAlign: "center", textBaseline: "middle" });
  for (const { letter, way } of SIDES) {
    const [x, y] = [dot(way, right), -dot(way, up)];
    const longer = Math.max(Math.abs(x), Math.abs(y));
    if (Math.hypot(x, y) > 0.71) context.fillText(letter, width / 2 + (x / longer) * (width / 2 - size), height / 2 + (y / longer) * (height / 2 - size));
  }
}

const copy = document.getElementById("copy");
copy.addEventListener("click", () => {
  getSelection().selectAllChildren(document.getElementById("sentences"));
  // The newer clipboard interface is missing on pages that an intranet serves without TLS.
  if (document.execCommand("copy")) copy.textContent = "Copied";
});

const slices = viewers.get("#slices").group;
await slices.ready;
const labels = await slices.panes[0].volume.labels;
const volumes = await Promise.all(slices.layers.map(({ unbroken }, n) => (unbroken ? inflated(unbroken) : labels[n])));
const view = new View3D(document.getElementById("view-3d"), slices, volumes);
addEventListener("beforeprint", () => view.drawForPrint(document.getElementById("printed-3d")));
