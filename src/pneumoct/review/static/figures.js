// The score, the table and the notes.
import { byId, figure, make, swatch } from "./dom.js";

export function showFigures(state, layers) {
  const { lobes, lungs, maximum, pleura_ml: pleura, trees_ml: trees } = state.figures;
  const { parts } = layers.find(({ name }) => name === "lobes");
  const hasMoved = state.unsaved && !state.saving && lungs.score !== state.saved_score;
  byId("score").textContent = lungs.score ?? "Withheld";
  byId("maximum").textContent = state.withheld ? "" : `/ ${maximum}`;
  byId("score-was").textContent = hasMoved ? `saved: ${state.saved_score}` : "";
  byId("withheld").hidden = !state.withheld;
  byId("withheld").textContent = `${state.withheld}${state.unsaved ? " Saving checks this again." : ""}`;

  const row = (region) => {
    const shares = [region.opacity_percent, region.ground_glass_percent, region.consolidation_percent];
    const cells = [figure(region.score), figure(region.volume_ml), ...shares.map((share) => figure(share, 1))];
    const title = make("th", {}, region.label ? swatch(parts[region.label].colour) : "", region.title);
    return make("tr", {}, title, ...cells.map((text) => make("td", {}, text)));
  };
  byId("figures").replaceChildren(...[...lobes, lungs].map(row));
  byId("pleura").textContent = Object.entries({ ...pleura, ...trees })
    .filter(([, ml]) => ml)
    .map(([name, ml]) => `${name[0].toUpperCase()}${name.slice(1)} ${figure(ml, ml < 10 ? 1 : 0)} ml`)
    .join(" · ");

  const notes = state.notes.filter(({ message }) => message !== state.withheld);
  byId("notes").replaceChildren(...notes.map(({ level, message }) => make("p", { className: level }, message)));
}
