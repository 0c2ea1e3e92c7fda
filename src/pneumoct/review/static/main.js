// The editor: opening a case, and keeping its parts in step with the server's state.
import { CaseLink, allAnswered, casePath, getJson, hasUnsentActions } from "./api.js";
import { Display } from "./display.js";
import { all, byId, showMessage, showWarning } from "./dom.js";
import { showFigures } from "./figures.js";
import { listenToKeys } from "./keys.js";
import { keepSettings, recalled, remember } from "./memory.js";
import { Pointer } from "./pointer.js";
import { Remark } from "./remark.js";
import { Toolbox } from "./toolbox.js";
import { Verdict } from "./verdict.js";
import { Views } from "./views.js";
import { WorkList } from "./work-list.js";

const [setup, listed] = await Promise.all([getJson("setup"), getJson("cases")]).catch((error) => {
  byId("cover").textContent = error.message;
  throw error;
});
document.body.classList.toggle("batch", listed.is_batch);
const views = new Views(setup.layers);
const display = new Display(views, setup.windows);
const toolbox = new Toolbox(setup, views, display);
const pointer = new Pointer(views, toolbox, display);
const verdict = new Verdict(setup, display);
const remark = new Remark(setup);
const workList = new WorkList(setup, listed);
// The open case, or null while one is being opened.
/** @type {CaseLink} */
let link = null;
let shownVersion = null;
let opening = null;

// Of any case: what went wrong with one that the reader has left must still be said.
function follow(source, action) {
  const { name, state } = source;
  remark.follow(source);
  showWarning(`save ${name}`, state.failure && `Not saved, nor is a rating that was given with it. Your edits are kept. ${state.failure}`, name);
  showWarning("tables", state.problem);
  if (source !== link) return;
  showFigures(state, setup.layers);
  verdict.show(state);
  toolbox.show();
  showStatus(state);
  if (action && state.notice) showMessage(state.notice);
  // A stroke that changed nothing, or was refused, must not stay on the screen either.
  if (state.version !== shownVersion || action === "edit") views.reload().then(() => pointer.showPointed());
  shownVersion = state.version;
}

function showStatus(state) {
  let status = state.corrected ? "Corrected and saved" : "Not edited";
  if (state.unsaved) status = "Edits not yet in the report";
  byId("status").value = state.saving ? "Measuring and saving…" : status;
  byId("status").className = state.unsaved ? "unsaved" : "";
  byId("undo").disabled = !state.undoable;
  byId("redo").disabled = !state.redoable;
  byId("save").disabled = byId("discard").disabled = !state.unsaved;
  byId("restore").disabled = !state.corrected && !state.unsaved;
}

function cover(text) {
  Object.assign(byId("cover"), { textContent: text, hidden: !text });
  for (const part of all("#results, #undo, #redo, #save, .needs-case")) part.inert = Boolean(text);
  if (text) byId("status").value = "";
  byId("results").style.visibility = text ? "hidden" : "";
}

const rememberPlace = () => link && remember(`place ${link.name}`, views.place);

async function openCase() {
  const [name, turn] = [workList.wanted, Symbol()];
  opening = turn;
  rememberPlace();
  remark.open(null);
  link = null;
  workList.showPlace(name);
  byId("heading").textContent = listed.is_batch ? name : "";
  byId("report").href = `${casePath(name)}/report.html`;
  cover("Opening…");
  showMessage();
  try {
    await allAnswered();
    const { scene, state } = await getJson(casePath(name));
    if (turn !== opening) return;
    const opened = new CaseLink(name, state, {
      started: (action) => action !== "remark" && showMessage(),
      changed: (_, action) => follow(opened, action),
      refused: (reason, action) => {
        // A remark that clashes has its own warning.
        if (action !== "remark" || !remark.clashes) showMessage(opened === link ? reason : `${name}: ${reason}`);
      },
    });
    display.offerLayers(scene.structures);
    await views.open(opened, scene, recalled(`place ${name}`));
    if (turn !== opening) return;
    [link, shownVersion] = [opened, state.version];
    verdict.link = link;
    toolbox.open(link, scene.structures);
    remark.open(link);
    follow(link);
    byId("heading").textContent ||= state.heading;
    document.title = `${byId("heading").textContent} · pneumoct review`;
    cover("");
  } catch (error) {
    if (turn === opening) cover(error.message);
  }
}

byId("notice").textContent = setup.notice;
byId("save").addEventListener("click", () => link.act("save", ({ unsaved }) => (unsaved ? {} : null)));
for (const action of ["undo", "redo", "discard", "restore"]) {
  byId(action).addEventListener("click", () => link.act(action));
}
listenToKeys(views, display, pointer);
keepSettings("display", display);
keepSettings("toolbox", toolbox);
addEventListener("pagehide", rememberPlace);
addEventListener("hashchange", openCase);
addEventListener("focus", () => link?.refresh());
addEventListener("beforeunload", (event) => (hasUnsentActions() || remark.isAtRisk) && event.preventDefault());
openCase();
