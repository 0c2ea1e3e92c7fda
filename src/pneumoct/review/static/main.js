// The editor: opening a case, and keeping its parts in step with the server's state.
import { CaseLink, casePath, getJson } from "./api.js";
import { Display } from "./display.js";
import { all, byId, showMessage } from "./dom.js";
import { showFigures } from "./figures.js";
import { listenToKeys } from "./keys.js";
import { Pointer } from "./pointer.js";
import { Toolbox } from "./toolbox.js";
import { Verdict } from "./verdict.js";
import { Views } from "./views.js";
import { WorkList } from "./work-list.js";

const [setup, listed] = await Promise.all([getJson("setup"), getJson("cases")]).catch((error) => {
  byId("cover").textContent = error.message;
  throw error;
});
const views = new Views(setup.layers);
const display = new Display(views, setup.windows);
const toolbox = new Toolbox(setup, () => views.redrawMarks());
const pointer = new Pointer(views, toolbox, display);
const verdict = new Verdict(setup, save);
const workList = new WorkList(setup, listed);
// The open case, or null while one is being opened.
/** @type {CaseLink} */
let link = null;
let shownVersion = null;
let saving = false;
let opening = null;

function showState(state, action) {
  showFigures(state, setup.layers);
  verdict.show(state);
  showStatus(state);
  if (action) showMessage(state.problem);
  // A stroke that changed nothing, or was refused, must not stay on the screen either.
  if (state.version !== shownVersion || action === "edit") views.reload().then(() => pointer.showPointed());
  shownVersion = state.version;
}

function showStatus(state) {
  let status = state.corrected ? "Corrected and saved" : "Not edited";
  if (state.unsaved) status = "Edits not yet in the report";
  byId("status").value = saving ? "Measuring and saving…" : status;
  byId("status").className = state.unsaved ? "unsaved" : "";
  byId("undo").disabled = !state.undoable;
  byId("redo").disabled = !state.redoable;
  byId("save").disabled = byId("discard").disabled = !state.unsaved || saving;
  byId("restore").disabled = !state.corrected && !state.unsaved;
}

// Resolves to whether the masks on the screen are now the saved ones.
async function save(opened) {
  await opened.idle();
  if (!opened.state.unsaved) return true;
  saving = true;
  if (opened === link) showStatus(opened.state);
  const saved = await opened.act("save");
  saving = false;
  if (link) showStatus(link.state);
  return saved;
}

function cover(text) {
  Object.assign(byId("cover"), { textContent: text, hidden: !text });
  for (const part of all("#results, #undo, #redo, #save")) part.inert = Boolean(text);
  if (text) byId("status").value = "";
  byId("results").style.visibility = text ? "hidden" : "";
}

async function openCase() {
  const [name, turn] = [workList.wanted, Symbol()];
  opening = turn;
  verdict.flush();
  link = null;
  workList.showPlace(name);
  byId("heading").textContent = listed.is_batch ? name : "";
  byId("report").href = `${casePath(name)}/report.html`;
  cover("Opening…");
  showMessage();
  try {
    const { scene, state } = await getJson(casePath(name));
    if (turn !== opening) return;
    const opened = new CaseLink(name, state, {
      changed: (now, action) => opened === link && showState(now, action),
      refused: (reason) => showMessage(opened === link ? reason : `${name}: ${reason}`),
    });
    await views.open(opened, scene);
    if (turn !== opening) return;
    [link, shownVersion] = [opened, state.version];
    pointer.open(link);
    verdict.open(link);
    showState(state);
    byId("heading").textContent ||= state.heading;
    document.title = `${byId("heading").textContent} · pneumoct review`;
    cover("");
  } catch (error) {
    if (turn === opening) cover(error.message);
  }
}

byId("notice").textContent = setup.notice;
byId("save").addEventListener("click", () => save(link));
for (const action of ["undo", "redo", "discard", "restore"]) {
  byId(action).addEventListener("click", () => link.act(action));
}
listenToKeys(views, display, pointer);
addEventListener("hashchange", openCase);
addEventListener("focus", () => link?.refresh());
addEventListener("beforeunload", (event) => link?.unsent && event.preventDefault());
openCase();
