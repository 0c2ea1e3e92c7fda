// Talking to the server, which holds the masks and keeps every edit in the case's folder.

const UNREACHABLE =
  "The server does not answer, so your last action was not carried out. All before it is kept. " +
  "Start pneumoct review again, and open its new address.";

// A request that is kept alive arrives even if the tab closes. Browsers allow this up to 64 kB.
const KEPT_ALIVE_LETTERS = 15000;
const POLL_MS = 200;

async function request(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

export const getJson = async (path) => (await request(path)).json();
export const casePath = (name) => `cases/${encodeURIComponent(name)}`;

// The actions of all cases go out one at a time. The server answers each without waiting for a
// save, so few wait here, and closing the tab asks first while any does.
let queue = Promise.resolve(true);
const unsent = new Set();
const unanswered = new Set();

export const allAnswered = () => queue;
export const hasUnsentActions = () => unsent.size > 0;

// One open case. Each action names the version of the masks that the last one left.
export class CaseLink {
  #timer = null;

  // `changed` gets each new state, and `refused` the reason why an action failed.
  constructor(name, state, { started, changed, refused }) {
    this.name = name;
    this.state = state;
    this.started = started;
    this.changed = changed;
    this.refused = refused;
    this.#followSaving();
  }

  // `body` may be a function of the state that the action finds, which gives null to call it off.
  // Resolves to whether it succeeded.
  /** @param {object | ((state: any) => object | null)} body */
  act(action, body = {}) {
    const ticket = Symbol(action);
    unsent.add(ticket);
    unanswered.add(ticket);
    document.body.ariaBusy = "true";
    this.started(action);
    return this.#inTurn(async () => {
      const fields = typeof body === "function" ? body(this.state) : body;
      if (!fields) return this.state;
      const text = JSON.stringify({ version: this.state.version, ...fields });
      const keepalive = text.length < KEPT_ALIVE_LETTERS;
      if (keepalive) unsent.delete(ticket);
      const headers = { "content-type": "application/json" };
      return (await request(`${casePath(this.name)}/${action}`, { method: "POST", headers, body: text, keepalive })).json();
    }, action).finally(() => {
      unsent.delete(ticket);
      unanswered.delete(ticket);
      document.body.ariaBusy = String(unanswered.size > 0);
    });
  }

  // Catch up with what other tabs, or a save, have done.
  refresh() {
    return this.#inTurn(() => this.#fetchState());
  }

  async plane(axis, index) {
    return (await request(`${casePath(this.name)}/planes/${axis}/${index}`)).arrayBuffer();
  }

  #fetchState() {
    return getJson(`${casePath(this.name)}/state`);
  }

  // Also after the reader has gone on to another case, so that a save never fails unnoticed.
  #followSaving() {
    clearTimeout(this.#timer);
    if (this.state.saving) this.#timer = setTimeout(() => this.refresh(), POLL_MS);
  }

  #inTurn(work, action) {
    const answered = queue.then(async () => {
      let refusal;
      try {
        this.state = await work();
      } catch (error) {
        refusal = error;
        const cutOff = this.state.saving ? { saving: false, unsaved: true, failure: "The server stopped during the save." } : {};
        this.state = await this.#fetchState().catch(() => ({ ...this.state, notice: null, ...cutOff }));
      }
      this.#followSaving();
      this.changed(this.state, action);
      if (refusal) this.refused(refusal.message, action);
      return !refusal;
    });
    queue = answered.catch(() => false);
    return answered;
  }
}
