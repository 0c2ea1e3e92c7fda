// The three views of a case, and the slices that they fetch.
import { byId, make, showMessage } from "./dom.js";
import { PLANES, PlaneView, planeCaption } from "./viewer-view.js";

export class Views {
  /** @type {import("./api.js").CaseLink} */
  #link = null;
  // Raised whenever the masks may have changed, which outdates each picture.
  #edition = 0;
  #structures = [];
  #fetching = new Map();
  #ahead = new Map();
  // The view in which a stroke is being drawn shows that stroke until it ends.
  held = null;

  constructor(layers) {
    // The rest comes with each case.
    this.scene = /** @type {import("./viewer-view.js").Scene} */ ({ shape: [1, 1, 1], layers, crosshair: true });
    this.layers = layers;
    this.scene.caption = (axis, index) => {
      // A patient who lay on one side has the coronal and sagittal planes exchanged.
      const title = { R: "Sagittal", L: "Sagittal", A: "Coronal", P: "Coronal" }[this.scene.letters[axis][0]];
      return planeCaption(title ?? "Axial", axis, index, this.scene.shape[axis]);
    };
    this.all = PLANES.map((_, axis) => new PlaneView(byId("views").appendChild(make("div")), this.scene, axis));
    this.enlarge(0);
  }

  // The view under the pointer, or else the large one.
  get active() {
    return this.all.find(({ element }) => element.matches(":hover")) ?? this.large;
  }

  enlarge(axis) {
    this.large = this.all[axis];
    for (const view of this.all) view.element.classList.toggle("large", view === this.large);
  }

  // Where the reader is in the case.
  get place() {
    return { shape: this.scene.shape, cursor: this.scene.cursor, cameras: this.all.map(({ camera }) => camera) };
  }

  async open(link, scene, place) {
    this.#link = link;
    this.#structures = scene.structures;
    Object.assign(this.scene, scene);
    const returns = `${place?.shape}` === `${scene.shape}`;
    if (returns) this.scene.cursor = place.cursor;
    for (const view of this.all) {
      view.picture = null;
      if (returns) view.camera = place.cameras[view.axis];
      else view.fit();
    }
    await this.reload();
  }

  reload() {
    this.#edition++;
    return this.followCursor();
  }

  moveCursor(voxel) {
    this.scene.cursor = voxel;
    return this.followCursor();
  }

  followCursor() {
    return Promise.all(
      this.all.map((view) => {
        view.redrawMarks();
        if (!this.#fetching.has(view)) {
          this.#fetching.set(view, this.#catchUp(view).finally(() => this.#fetching.delete(view)));
        }
        return this.#fetching.get(view);
      }),
    );
  }

  redrawMarks() {
    for (const view of this.all) view.redrawMarks();
  }

  repaint() {
    for (const view of this.all) view.show();
  }

  // One request at a time for each view, so that fast scrolling skips slices and never lags.
  async #catchUp(view) {
    for (;;) {
      const [shown, wanted] = [view.picture?.index, this.scene.cursor[view.axis]];
      if (view === this.held || (shown === wanted && view.picture.edition === this.#edition)) return;
      const ahead = this.#ahead.get(view);
      const onTheWay = ahead?.edition === this.#edition && (ahead.index - shown) * (wanted - ahead.index) >= 0;
      const { link, edition, index, content } = onTheWay ? ahead : this.#request(view, wanted);
      this.#ahead.delete(view);
      const buffer = await content;
      if (buffer instanceof Error) return showMessage(buffer.message);
      if (link !== this.#link || view === this.held) continue;
      this.#fetchAhead(view, index, Math.sign(index - shown));
      view.show({ index, edition, ...this.#unpack(view, buffer) });
    }
  }

  // The server prepares the likeliest next slice while this one is drawn.
  #fetchAhead(view, index, direction) {
    const wanted = this.scene.cursor[view.axis];
    const next = wanted === index ? index + direction : wanted;
    if (next !== index && next >= 0 && next < this.scene.shape[view.axis]) {
      this.#ahead.set(view, this.#request(view, next));
    }
  }

  #request({ axis }, index) {
    const content = this.#link.plane(axis, index).catch((error) => error);
    return { link: this.#link, edition: this.#edition, index, content };
  }

  #unpack({ plane }, buffer) {
    const [width, height] = [this.scene.shape[plane.columns], this.scene.shape[plane.rows]];
    const codes = new Uint8Array(buffer, 2 * width * height);
    const labels = this.layers.map(({ name, labelOfCode }) => {
      if (!this.#structures.includes(name)) return new Uint8Array(0);
      const [layer, table] = [new Uint8Array(codes.length), Uint8Array.from(labelOfCode)];
      for (let i = 0; i < layer.length; i++) layer[i] = table[codes[i]];
      return layer;
    });
    return { values: new Int16Array(buffer, 0, width * height), width, height, labels };
  }
}
