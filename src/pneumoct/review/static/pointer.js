// What the mouse does in the views.
import { byId, figure } from "./dom.js";
import { Stroke } from "./stroke.js";
import { cssColour, followDrag, followWheel } from "./viewer-view.js";

const [LEFT, MIDDLE, RIGHT] = [0, 1, 2];
const CLICK_PIXELS = 4;
const WINDOW_SHARE_PER_PIXEL = 0.003;
// A click on a fissure is shown in the slices within this of it.
const CLICK_SHOWN_MM = 4;

export class Pointer {
  /** @type {import("./api.js").CaseLink} */
  link = null;
  /** @type {{ view: import("./viewer-view.js").PlaneView, event: PointerEvent }} */
  #hover = null;
  /** @type {Stroke} */
  #stroke = null;
  // Each is { fissure, point, depth }, where undoing to below `depth` takes it back.
  #clicks = [];

  /**
   * @param {import("./views.js").Views} views
   * @param {import("./toolbox.js").Toolbox} toolbox
   * @param {import("./display.js").Display} display
   */
  constructor(views, toolbox, display) {
    this.views = views;
    this.toolbox = toolbox;
    this.display = display;
    for (const view of views.all) {
      const listen = (name, action) => view.element.addEventListener(name, action);
      listen("pointerdown", (press) => view.picture && !this.#stroke && this.#press(view, press));
      listen("pointermove", (event) => this.#point(view, event));
      listen("pointerleave", () => this.#point(view, null));
      listen("contextmenu", (event) => event.preventDefault());
      followWheel(view, {
        wanted: () => view.picture && !this.#stroke,
        moved: () => views.followCursor().then(() => this.showPointed()),
        zoomed: () => view.redraw(),
      });
      view.decoration = () => this.#hasMarks(view) && ((context) => this.#decorate(view, context));
    }
  }

  open(link) {
    this.link = link;
    this.#clicks = [];
  }

  showPointed() {
    const under = this.#hover?.view.voxelAt(this.#hover.event);
    const { view } = this.#hover ?? {};
    const texts = under && [`${figure(view.picture.values[under.offset])} HU`, ...view.titlesAt(under.offset)];
    byId("pointed").value = texts?.join("  ·  ") ?? "";
  }

  #point(view, event) {
    this.#hover = event && { view, event };
    this.showPointed();
    view.redrawMarks();
  }

  #press(view, press) {
    const drag = (move, release) => followDrag(view.element, press, move, release);
    const { tool } = this.toolbox;
    const under = view.voxelAt(press);
    if (press.button === MIDDLE || (press.button === LEFT && press.shiftKey)) {
      drag((_, x, y) => {
        view.pan(x, y);
        view.redraw();
      });
    } else if (press.button === RIGHT) {
      this.#dragWindow(press, drag, under);
    } else if (press.button !== LEFT) {
      return;
    } else if (tool === "crosshair") {
      const follow = (event) => view.voxelAt(event) && this.views.moveCursor(view.voxelAt(event).voxel);
      follow(press);
      drag(follow);
    } else if (tool === "brush" || tool === "eraser") {
      this.#draw(view, press, drag);
    } else if (under && tool === "fissure") {
      this.#clickFissure(view.pointAt(press));
    } else if (under) {
      this.#edit(this.toolbox.piece(under.voxel));
    }
  }

  // A right click that does not move places the crosshair.
  #dragWindow(press, drag, under) {
    let moved = false;
    const move = (event, x, y) => {
      moved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > CLICK_PIXELS;
      const { level, width } = this.views.scene.window;
      const step = Math.max(width, 100) * WINDOW_SHARE_PER_PIXEL;
      if (moved) this.display.setWindow([level + y * step, width + x * step]);
    };
    drag(move, () => !moved && under && this.views.moveCursor(under.voxel));
  }

  #draw(view, press, drag) {
    const stroke = new Stroke(view, this.toolbox.stroke());
    this.#stroke = stroke;
    this.views.held = view;
    stroke.add(view.pointAt(press));
    drag(
      (event) => stroke.add(view.pointAt(event)),
      () => {
        this.#stroke = this.views.held = null;
        this.#edit(stroke.edit);
      },
    );
  }

  async #clickFissure(point) {
    const { link, toolbox: { fissure } } = this;
    const done = await link.act("edit", (state) => {
      this.#clicks = this.#standingClicks(state);
      const earlier = this.#clicks.filter((click) => click.fissure === fissure).map((click) => click.point);
      return { edit: { tool: "fissure", fissure, points: [...earlier, point] } };
    });
    if (done) this.#clicks.push({ fissure, point, depth: link.state.undoable });
    this.views.redrawMarks();
  }

  #edit(edit) {
    this.link.act("edit", (state) => {
      this.#clicks = this.#standingClicks(state);
      return { edit };
    });
  }

  #standingClicks(state) {
    return this.#clicks.filter(({ depth }) => depth <= state.undoable);
  }

  #hasMarks(view) {
    const { tool } = this.toolbox;
    if (tool === "fissure") return this.#clicks.length > 0;
    return this.#hover?.view === view && (tool === "brush" || tool === "eraser");
  }

  #decorate(view, context) {
    const { tool, fissure, radiusMm, colour } = this.toolbox;
    const ring = (point, radius, style) => {
      context.beginPath();
      context.arc(...view.toScreen(point), radius, 0, 2 * Math.PI);
      for (const [strokeStyle, lineWidth] of [["#000a", 3], [style, 1.5]]) {
        Object.assign(context, { strokeStyle, lineWidth }).stroke();
      }
    };
    // Lung that is being added has no lobe to show until the server has chosen one.
    if (this.#stroke?.view === view && this.#stroke.options.paint === "clear_lung") {
      context.beginPath();
      for (const point of this.#stroke.points) context.lineTo(...view.toScreen(point));
      const lineWidth = 2 * radiusMm * view.pixelsPerMm;
      Object.assign(context, { strokeStyle: "#7dbbf244", lineWidth, lineCap: "round", lineJoin: "round" }).stroke();
    }
    if (this.#hover?.view === view && (tool === "brush" || tool === "eraser")) {
      ring(view.pointAt(this.#hover.event), radiusMm * view.pixelsPerMm, cssColour(colour));
    }
    for (const click of tool === "fissure" ? this.#standingClicks(this.link.state) : []) {
      const awayMm = Math.abs(click.point[view.axis] - view.picture.index) * view.scene.spacing[view.axis];
      if (click.fissure === fissure && awayMm <= CLICK_SHOWN_MM) ring(click.point, 4, "#fff");
    }
  }
}
