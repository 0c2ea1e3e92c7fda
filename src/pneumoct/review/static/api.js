// Talking to the server, which holds the masks and keeps every edit in the case's folder.

const UNREACHABLE =
  "The server does not answer, so your last action was not carried out. All before it is kept. " +
  "Start pneumoct review again, and open its new address.";

const KEPT_ALIVE_LETTERS = 15000;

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

// One open case. Its actions go out one at a time, each with the version that the last one left.
export class CaseLink {
  #queue = Promise.resolve(true);
  #waiting = 0;

  // `changed` gets each new state, and `refused` the reason why an action failed.
  constructor(name, state, { changed, refused }) {
    this.name = name;
    this.state = state;
    this.changed = changed;
    this.refused = refused;
  }

  // `body` may be a function of the state that the action finds. Resolves to whether it succeeded.
  act(action, body = {}) {
    return this.#inTurn(async () => {
      const fields = typeof body === "function" ? body(this.state) : body;
      const text = JSON.stringify({ version: this.state.version, ...fields });
      const response = await request(`${casePath(this.name)}/${action}`, {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: text,
        // So that it arrives even if the tab closes. Browsers allow this up to 64 kB.
        keepalive: text.length < KEPT_ALIVE_LETTERS,
      });
      return response.json();
    }, action);
  }

  // Catch up with what other tabs have done.
  refresh() {
    return this.#inTurn(() => this.#fetchState());
  }

  // Whether closing the tab now would lose an action. The one under way is with the server.
  get unsent() {
    return this.#waiting > 1;
  }

  idle() {
    return this.#queue;
  }

  async plane(axis, index) {
    return (await request(`${casePath(this.name)}/planes/${axis}/${index}`)).arrayBuffer();
  }

  #fetchState() {
    return getJson(`${casePath(this.name)}/state`);
  }

  #inTurn(work, action) {
    this.#waiting++;
    this.#queue = this.#queue.then(async () => {
      let refusal;
      try {
        this.state = await work();
      } catch (error) {
        refusal = error;
        this.state = await this.#fetchState().catch(() => this.state);
      }
      this.#waiting--;
      this.changed(this.state, action);
      if (refusal) this.refused(refusal.message);
      return !refusal;
    });
    return this.#queue;
  }
}
