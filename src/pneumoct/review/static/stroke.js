// A stroke or an outline. A stroke is shown on its own slice at once; the server does it in 3D.
import { clamp } from "./viewer-view.js";

// The server takes no more in one request.
const MOST_POINTS = 4000;

export class Stroke {
  points = [];
  #frame = 0;

  /** @param {import("./viewer-view.js").PlaneView} view `labels` is what the stroke leaves, by layer name. */
  constructor(view, { options, labels, lowest = -Infinity }) {
    this.view = view;
    this.lowest = lowest;
    this.options = options;
    const { layers } = view.scene;
    this.lobes = view.picture.labels[layers.findIndex(({ name }) => name === "lobes")];
    this.painted = layers.flatMap(({ name }, n) => (name in labels ? [[view.picture.labels[n], labels[name]]] : []));
  }

  get edit() {
    return { ...this.options, axis: this.view.axis, points: this.points };
  }

  add(exact) {
    const point = exact.map((index) => Math.round(100 * index) / 100);
    const last = this.points.at(-1);
    if (this.points.length >= MOST_POINTS || (last && Math.hypot(...point.map((index, n) => index - last[n])) < 0.5)) return;
    this.points.push(point);
    if (this.options.tool === "outline") return this.view.redrawMarks();
    this.#sweep(last ?? point, point);
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.view.show();
    });
  }

  #sweep(from, to) {
    const { plane: { rows, columns }, scene: { shape, spacing }, picture } = this.view;
    const { radius_mm: radius, range_hu: [low, high], inside_lungs: keepInside } = this.options;
    const [[top, bottom], [left, right]] = [rows, columns].map((n) => [
      Math.max(Math.floor(Math.min(from[n], to[n]) - radius / spacing[n]), 0),
      Math.min(Math.ceil(Math.max(from[n], to[n]) + radius / spacing[n]), shape[n] - 1),
    ]);
    const [stepY, stepX] = [rows, columns].map((n) => (to[n] - from[n]) * spacing[n]);
    const squaredLength = stepX ** 2 + stepY ** 2 || 1;
    for (let row = top; row <= bottom; row++) {
      for (let column = left; column <= right; column++) {
        const [y, x] = [(row - from[rows]) * spacing[rows], (column - from[columns]) * spacing[columns]];
        const along = clamp((x * stepX + y * stepY) / squaredLength, 0, 1);
        const offset = row * shape[columns] + column;
        const hu = picture.values[offset];
        if ((x - along * stepX) ** 2 + (y - along * stepY) ** 2 > radius ** 2) continue;
        if (hu < this.lowest || hu < (low ?? hu) || hu > (high ?? hu) || (keepInside && !this.lobes[offset])) continue;
        for (const [layer, label] of this.painted) layer[offset] = label;
      }
    }
  }
}
