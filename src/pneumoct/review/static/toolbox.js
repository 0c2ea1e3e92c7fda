// The chosen tool and its options, and the edits that are made from here.
import { Choice, all, byId, keyedButton, make, swatch } from "./dom.js";

const HINTS = {
  crosshair: "Click or drag to move all three views. The wheel steps through the slices. Hold Space to see the scan bare.",
  grow: "Click in the middle of what was missed, and set the reach until it fits. Click again where a part is left.",
  brush: "",
  outline: "Drag around a finding. Do so on every few slices, and then fill between them.",
  eraser: "Lung under fluid or free air comes back. To take away lung, brush with Not lung.",
  remove: "Click a finding or a stray piece of lung. All that is joined to it goes, in every slice.",
  change: "Click an opacity, fluid or free air. All that is joined to it changes, in every slice.",
  fissure: "Click on the true fissure at about five places, far apart, in several sagittal slices. Each click refits all of it.",
};
const FISSURE_KEYS = ["Shift+H", "Shift+O", "Shift+L"];
const PAINTING_TOOLS = ["brush", "outline", "change"];
const OPTIONS = "#size, #range, #low, #high, #toolbox [type=checkbox]";

export class Toolbox {
  /** @type {import("./api.js").CaseLink} */
  link = null;
  #reachIsWaiting = false;
  #listedClicks = "";

  /**
   * @param {import("./views.js").Views} views
   * @param {import("./display.js").Display} display
   */
  constructor(setup, views, display) {
    this.setup = setup;
    this.paints = setup.paints;
    this.views = views;
    this.display = display;
    const update = () => this.show();
    this.toolChoice = new Choice("tool", [], update);

    const isListed = (name) => this.paints[name].labels.lobes > 0 || !("lesions" in this.paints[name].labels);
    const names = Object.keys(this.paints);
    const buttons = names
      .filter((name) => !isListed(name))
      .map((name, n) => keyedButton(`${n + 1}`, name, swatch(this.#colourOf(name)), this.paints[name].title));
    byId("lobe").append(...names.filter(isListed).map((value) => make("option", { value }, this.paints[value].title)));
    const choosePaint = (name) => {
      this.paintChoice.value = name || names[0];
      const finding = this.paints[this.paint].labels.lesions ? "opacity" : name;
      const grows = all("[data-choice=finding] button").some(({ value }) => value === finding);
      if (grows) this.findingChoice.value = finding;
      if (!PAINTING_TOOLS.includes(this.tool) && !(grows && this.tool === "grow")) this.toolChoice.value = "brush";
      update();
    };
    this.paintChoice = new Choice("paint", buttons, choosePaint);
    byId("lobe").addEventListener("change", () => choosePaint(byId("lobe").value));

    this.wipedChoice = new Choice("wiped", [], update);
    this.findingChoice = new Choice("finding", [], update);
    for (const button of all("[data-choice=finding] button")) {
      button.prepend(swatch(this.#colourOf(button.value === "opacity" ? names[0] : button.value)));
    }
    byId("reach").max = String(setup.reaches - 1);
    byId("reach").addEventListener("input", () => this.#changeReach());
    byId("ungrow").addEventListener("click", () => this.link.act("undo", ({ reach }) => (reach === null ? null : {})));
    byId("fill").addEventListener("click", () => this.edit({ tool: "fill", paint: this.tool === "eraser" ? null : this.paint }));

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
    this.show();
  }

  get tool() {
    return this.toolChoice.value;
  }

  get paint() {
    return this.paintChoice.value;
  }

  get radiusMm() {
    return byId("size").valueAsNumber / 2;
  }

  get colour() {
    return (this.tool !== "eraser" && this.#colourOf(this.paint)) || [255, 255, 255];
  }

  // Those on the chosen fissure.
  get clicks() {
    return this.link?.state.clicks[this.fissureChoice.value] ?? [];
  }

  get settings() {
    const options = all(OPTIONS).map(({ value, checked }) => ({ value, checked }));
    return { choices: this.#choices.map(({ value }) => value), options };
  }

  set settings({ choices, options }) {
    for (const [n, choice] of this.#choices.entries()) choice.value = choices[n];
    for (const [n, control] of all(OPTIONS).entries()) Object.assign(control, options[n]);
    this.show();
  }

  // `structures` are those that the case has.
  open(link, structures) {
    this.link = link;
    const lacks = (paint) => Object.keys(this.paints[paint].labels).some((name) => !structures.includes(name));
    for (const option of all("#lobe option:not([value=''])")) option.hidden = lacks(option.value);
    const hasTrees = structures.includes("airways") || structures.includes("vessels");
    all("#lobe option")[0].textContent = hasTrees ? "Lobe, airway, vessel…" : "A lobe…";
    for (const button of all("[data-choice=wiped] button")) {
      button.hidden = !structures.includes(button.value.split(" ")[0]);
      if (button.hidden && button.value === this.wipedChoice.value) this.wipedChoice.value = "lesions pleura";
    }
    if (lacks(this.paint)) this.paintChoice.value = Object.keys(this.paints)[0];
  }

  // The server leaves what is hidden as it is.
  edit(edit) {
    return this.link.act("edit", { edit, hidden: this.display.hiddenLayers });
  }

  // A stroke without its points, as the server takes it; the labels that it will leave; and the
  // lowest HU that it will take.
  stroke() {
    const range_hu = ["low", "high"].map((id) => (byId(id).value === "" ? null : byId(id).valueAsNumber));
    const shared = { tool: this.tool, radius_mm: this.radiusMm, flat: byId("flat").checked, range_hu };
    if (this.tool === "eraser") {
      const structures = this.wipedChoice.value.split(" ");
      return { options: { ...shared, structures }, labels: Object.fromEntries(structures.map((name) => [name, 0])) };
    }
    const inside_lungs = this.#canKeepInside && byId("inside").checked;
    const off_aerated_lung = this.paint === "effusion" && byId("off-lung").checked;
    return {
      options: { ...shared, paint: this.paint, inside_lungs, off_aerated_lung },
      labels: this.paints[this.paint].labels,
      lowest: off_aerated_lung ? this.setup.aerated_below_hu : -Infinity,
    };
  }

  // For the tools that act on one click.
  click(point) {
    if (this.tool === "fissure") {
      this.#clickFissure(point, false);
    } else if (this.tool === "grow") {
      this.views.moveCursor(point.map(Math.round));
      this.edit({ tool: "grow", point: point.map(Math.round), finding: this.findingChoice.value });
    } else {
      const paint = this.tool === "change" ? this.paint : null;
      this.edit({ tool: "piece", point: point.map(Math.round), paint, one_kind: byId("one-kind").checked });
    }
  }

  show() {
    for (const section of all("[data-for]")) {
      section.hidden = !section.dataset.for.split(" ").includes(this.tool);
    }
    byId("lobe").value = this.paint;
    byId("lobe").value ||= "";
    byId("lobe").classList.toggle("chosen", byId("lobe").value !== "");
    byId("inside-option").hidden = !this.#canKeepInside;
    byId("off-lung-option").hidden = this.tool === "eraser" || this.paint !== "effusion";
    byId("size-text").value = `${byId("size").value} mm`;
    byId("hint").textContent = HINTS[this.tool];

    const { reach = null, drawn_slices: drawn = {} } = this.link?.state ?? {};
    byId("reach").disabled = byId("ungrow").disabled = reach === null || this.tool !== "grow";
    if (reach !== null && !this.#reachIsWaiting) byId("reach").valueAsNumber = reach;
    const slices = drawn[this.tool === "eraser" ? "eraser" : this.paint] ?? 0;
    byId("fill").textContent = `Fill between ${slices > 1 ? slices : ""} slices`;
    this.#listClicks();
    this.views.redrawMarks();
  }

  get #choices() {
    return [this.toolChoice, this.paintChoice, this.wipedChoice, this.findingChoice, this.fissureChoice];
  }

  // Clear lung is painted in order to add lung, and pleura lies outside it.
  get #canKeepInside() {
    const { lobes, lesions } = this.paints[this.paint].labels;
    return this.tool !== "eraser" && Boolean(lobes || lesions);
  }

  #colourOf(paint) {
    const { labels } = this.paints[paint];
    return this.setup.layers.map(({ name, parts }) => parts[labels[name]]?.colour).find(Boolean);
  }

  // However fast the slider moves, one request waits, and it takes the slider as it then is.
  #changeReach() {
    if (this.#reachIsWaiting) return;
    this.#reachIsWaiting = true;
    this.link.act("reach", ({ reach }) => {
      this.#reachIsWaiting = false;
      const wanted = byId("reach").valueAsNumber;
      return reach === null || reach === wanted ? null : { reach: wanted, hidden: this.display.hiddenLayers };
    });
  }

  // The outlines may have been hidden in order to see the fissure.
  #clickFissure(point, remove) {
    this.display.reveal("lobes");
    this.edit({ tool: "fissure", fissure: this.fissureChoice.value, point, remove });
  }

  #listClicks() {
    if (this.#listedClicks === JSON.stringify(this.clicks)) return;
    this.#listedClicks = JSON.stringify(this.clicks);
    const row = (point, n) =>
      make(
        "div",
        { className: "row" },
        make("button", { title: "Go to it", onclick: () => this.views.moveCursor(point.map(Math.round)) }, `Click ${n + 1}`),
        make("button", { ariaLabel: `Remove click ${n + 1}`, onclick: () => this.#clickFissure(point, true) }, "×"),
      );
    byId("clicks").replaceChildren(...this.clicks.map(row));
  }
}
