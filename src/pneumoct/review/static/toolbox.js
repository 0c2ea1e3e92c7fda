// The chosen tool and its options.
import { Choice, all, byId, keyedButton, make, swatch } from "./dom.js";

const HINTS = {
  crosshair: "Click or drag to move all three views. The wheel steps through the slices. Hold Space to see the scan bare.",
  brush: "",
  eraser: "Wipes the opacities, fluid and free air that are shown. To take away lung, brush with Not lung.",
  remove: "Click an opacity, fluid, free air or a stray piece of lung. All that is joined to it goes, in every slice.",
  change: "Click an opacity, fluid or free air. All that is joined to it changes, in every slice.",
  fissure: "Click on the true fissure at about five places, far apart, in several sagittal slices. Each click refits all of it.",
};
const FISSURE_KEYS = ["Shift+H", "Shift+O", "Shift+L"];

export class Toolbox {
  // `changed` is called after any option has.
  constructor(setup, changed) {
    this.paints = setup.paints;
    this.layers = setup.layers;
    const update = () => {
      this.#show();
      changed();
    };
    this.toolChoice = new Choice("tool", [], update);

    const isLobe = (name) => this.paints[name].labels.lobes > 0;
    const names = Object.keys(this.paints);
    const buttons = names
      .filter((name) => !isLobe(name))
      .map((name, n) => keyedButton(`${n + 1}`, name, swatch(this.colourOf(name)), this.paints[name].title));
    byId("lobe").append(...names.filter(isLobe).map((value) => make("option", { value }, this.paints[value].title)));
    const choosePaint = (name) => {
      this.paintChoice.value = name || names[0];
      if (this.tool !== "change") this.toolChoice.value = "brush";
      update();
    };
    this.paintChoice = new Choice("paint", buttons, choosePaint);
    byId("lobe").addEventListener("change", () => choosePaint(byId("lobe").value));

    const fissures = Object.entries(setup.fissures).map(([name, title], n) => {
      const button = keyedButton(FISSURE_KEYS[n], name, title);
      button.dataset.help = `${title} fissure`;
      return button;
    });
    this.fissureChoice = new Choice("fissure", fissures, () => {
      this.toolChoice.value = "fissure";
      update();
    });

    byId("size").max = String(2 * setup.largest_radius_mm);
    byId("size").addEventListener("input", update);
    byId("range").addEventListener("change", () => {
      [byId("low").value, byId("high").value] = byId("range").value.split(",");
    });
    for (const id of ["low", "high"]) {
      byId(id).addEventListener("input", () => {
        byId("range").value = `${byId("low").value},${byId("high").value}`;
        byId("range").value ||= "custom";
      });
    }
    this.#show();
  }

  get tool() {
    return this.toolChoice.value;
  }

  get fissure() {
    return this.fissureChoice.value;
  }

  get radiusMm() {
    return byId("size").valueAsNumber / 2;
  }

  get colour() {
    return (this.tool === "brush" && this.colourOf(this.paintChoice.value)) || [255, 255, 255];
  }

  colourOf(paint) {
    const { labels } = this.paints[paint];
    return this.layers.map(({ name, parts }) => parts[labels[name]]?.colour).find(Boolean);
  }

  // A stroke without its points, as the server takes it, and the labels that it will leave.
  stroke() {
    const range_hu = ["low", "high"].map((id) => (byId(id).value === "" ? null : byId(id).valueAsNumber));
    const shared = { tool: this.tool, radius_mm: this.radiusMm, flat: byId("flat").checked, range_hu };
    if (this.tool === "eraser") {
      const structures = this.layers.filter(({ outline, shown }) => shown && !outline).map(({ name }) => name);
      return { options: { ...shared, structures }, labels: Object.fromEntries(structures.map((name) => [name, 0])) };
    }
    const paint = this.paintChoice.value;
    const inside_lungs = this.#canKeepInside && byId("inside").checked;
    return { options: { ...shared, paint, inside_lungs }, labels: this.paints[paint].labels };
  }

  piece(point) {
    const paint = this.tool === "change" ? this.paintChoice.value : null;
    return { tool: "piece", point, paint, one_kind: byId("one-kind").checked };
  }

  // Clear lung is painted in order to add lung, and pleura lies outside it.
  get #canKeepInside() {
    const { lobes, lesions } = this.paints[this.paintChoice.value].labels;
    return this.tool === "brush" && Boolean(lobes || lesions);
  }

  #show() {
    for (const section of all("[data-for]")) {
      section.hidden = !section.dataset.for.split(" ").includes(this.tool);
    }
    const paint = this.paintChoice.value;
    byId("lobe").value = this.paints[paint].labels.lobes ? paint : "";
    byId("lobe").classList.toggle("chosen", byId("lobe").value !== "");
    byId("inside-option").hidden = !this.#canKeepInside;
    byId("size-text").value = `${byId("size").value} mm`;
    byId("hint").textContent = HINTS[this.tool];
  }
}
