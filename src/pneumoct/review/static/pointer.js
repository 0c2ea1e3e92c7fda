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
  /** @type {{ view: import("./viewer-view.js").PlaneView, event: PointerEvent }} */
  #hover = null;
  /** @type {Stroke} */
  #stroke = null;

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
    } else if (["brush", "outline", "eraser"].includes(tool)) {
      this.#draw(view, press, drag);
    } else if (under) {
      this.toolbox.click(view.pointAt(press));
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
        view.redrawMarks();
        this.toolbox.edit(stroke.edit);
      },
    );
  }

  #hasMarks(view) {
    const { tool } = this.toolbox;
    if (tool === "fissure") return this.toolbox.clicks.length > 0;
    if (tool === "outline") return this.#stroke?.view === view;
    return this.#hover?.view === view && (tool === "brush" || tool === "eraser");
  }

  #decorate(view, context) {
    const { tool, clicks, radiusMm, colour } = this.toolbox;
    const ring = (point, radius, style) => {
      context.beginPath();
      context.arc(...view.toScreen(point), radius, 0, 2 * Math.PI);
      for (const [strokeStyle, lineWidth] of [["#000a", 3], [style, 1.5]]) {
        Object.assign(context, { strokeStyle, lineWidth }).stroke();
      }
    };
    const stroke = this.#stroke?.view === view ? this.#stroke : null;
    context.beginPath();
    for (const point of stroke?.points ?? []) context.lineTo(...view.toScreen(point));
    if (tool === "outline") {
      context.closePath();
      Object.assign(context, { strokeStyle: cssColour(colour), lineWidth: 1.5, lineJoin: "round" }).stroke();
    } else if (stroke?.options.paint === "clear_lung") {
      // Lung that is being added has no lobe to show until the server has chosen one.
      const lineWidth = 2 * radiusMm * view.pixelsPerMm;
      Object.assign(context, { strokeStyle: "#7dbbf244", lineWidth, lineCap: "round", lineJoin: "round" }).stroke();
    }
    if (this.#hover?.view === view && (tool === "brush" || tool === "eraser")) {
      ring(view.pointAt(this.#hover.event), radiusMm * view.pixelsPerMm, cssColour(colour));
    }
    for (const click of tool === "fissure" ? clicks : []) {
      const awayMm = Math.abs(click[view.axis] - view.picture.index) * view.scene.spacing[view.axis];
      if (awayMm <= Math.max(CLICK_SHOWN_MM, view.scene.spacing[view.axis] / 2)) ring(click, 4, "#fff");
    }
  }
}
