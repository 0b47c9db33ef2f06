// What the page knows, and how it asks the console.
//
// The token is kept for this tab and this origin only. A cookie would go to every port of the host.

export const state = {
  token: sessionStorage.getItem("token"),
  /** The console's last answer, and why there has been none since. */
  view: null,
  lost: null,
  /** From the address: the agent's file, the tab, and the queue. */
  route: {},
  seconds: 300,
  dialog: null,
  notice: null,
  /** Set by app.js: draws the page; fetches again what an action may have changed. */
  render: () => {},
  onChange: () => {},
};

export function setToken(token) {
  if (token) sessionStorage.setItem("token", token);
  else sessionStorage.removeItem("token");
  Object.assign(state, { token, view: null, lost: null, dialog: null });
}

export const mayAct = () => state.view?.role === "operator";
export const link = (route) => "#" + new URLSearchParams(route);

/** Returns a handler that makes `change` and draws the page again. */
export const changing = (change) => (event) => (change(event), state.render());

/** A request that may or may not have reached the console. */
export class Silence extends Error {
  message = "the console does not answer";
}

export async function ask(path, body, signal) {
  const { token } = state;
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(`api/${path}`, { method: "POST", headers, body: JSON.stringify(body), signal }).catch(
    (error) => Promise.reject(signal?.reason?.name === "AbortError" ? error : new Silence()),
  );
  if (response.status === 401 && token === state.token) {
    setToken(null);
    state.lost = "That token is not accepted. A console that makes its own tokens has new ones at each start.";
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Something that is being fetched. A new fetch ends the one before, so a slow agent ties up one connection at most. */
export class Fetched {
  data = null;
  error = null;
  #controller = null;

  get isBusy() {
    return this.#controller !== null;
  }

  /** `work` is given a function that asks. What it returns becomes `data`. */
  async load(work) {
    this.#controller?.abort();
    const controller = (this.#controller = new AbortController());
    const outcome = await work((path, body) => ask(path, body, controller.signal)).then(
      (data) => ({ data, error: null }),
      (error) => ({ data: null, error: error.message }),
    );
    if (controller.signal.aborted) return;
    Object.assign(this, outcome);
    this.#controller = null;
    state.render();
  }

  clear() {
    this.#controller?.abort();
    this.#controller = this.data = this.error = null;
  }
}

/** Searches until `most` messages are found or the queue ends. `seen` hears of each part. */
export async function search(ask, request, seen = () => {}) {
  const all = { messages: [], looked_at: 0, next: request.from ?? 0, until: request.until };
  do {
    const most = request.most - all.messages.length;
    const part = await ask("messages", { ...request, from: all.next, until: all.until, most });
    all.messages.push(...part.messages.slice(0, most));
    Object.assign(all, { looked_at: all.looked_at + part.looked_at, next: part.next, until: part.until });
    seen(all);
  } while (all.next !== null && all.messages.length < request.most);
  return all;
}
