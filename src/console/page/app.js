// The page: signing in, the list of agents, and the refresh each second.

import { closeDialog } from "./actions.js";
import { TABS, agentPage, level } from "./agent.js";
import { plot } from "./chart.js";
import { button, h, mark, patch } from "./dom.js";
import { capital, counted, number, prose } from "./format.js";
import { ask, changing, link, setToken, state } from "./state.js";

const RANK = { grave: 0, warning: 1, idle: 2, good: 2 };
const [app, dialog] = ["app", "dialog"].map((id) => document.getElementById(id));
/** The tab that is open, if an agent is. */
let tab = null;

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(event.target.elements.token.value.trim());
    navigate();
  };
  return h("form.card.sign-in", { onsubmit },
    h("h1", h("img", { src: "icon.svg", alt: "" }), "plantpost"),
    h("p", prose("Open the link that `plantpost console` printed, or give a token.")),
    h("label.field", "Token", h("input", { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password", autofocus: true })),
    h("button.primary", "Sign in"),
    state.lost && h("p.error", state.lost));
}

function sidebar({ agents, role }) {
  const entry = (agent) =>
    h("a", { href: link({ agent: agent.file }), "aria-current": agent.file === state.route.agent && "page" },
      mark(level(agent)), h("span.name", agent.name), h("span.count", agent.queued ? number(agent.queued) : null));
  return h("aside",
    h("a.brand", { href: "#" }, h("img", { src: "icon.svg", alt: "" }), "plantpost"),
    h("nav", { "aria-label": "Agents" }, h("a", { href: "#", "aria-current": !state.route.agent && "page" }, "All agents"), agents.map(entry)),
    h("div.who", h("span.role", capital(role)), button("Sign out", changing(() => setToken(null)), { class: "plain" })));
}

function summary(agent) {
  const [first] = agent.troubles;
  const figure = (value, label) => h("div.figure", h("strong", agent.state ? number(value) : "–"), h("span.quiet", label));
  const more = agent.trouble_count > 1 && h("span.quiet", ` and ${number(agent.trouble_count - 1)} more`);
  return h("a.card.summary", { href: link({ agent: agent.file }), class: level(agent), "data-key": agent.file },
    h("div.identity", h("h2", mark(level(agent)), agent.name), h("p.quiet", capital(agent.state ?? "unknown"))),
    h("div.account", first ? [h("p", h("strong", first.what), more), h("p.quiet.clipped", prose(first.why))] : h("p.quiet", agent.state ? "No trouble" : "Asking…")),
    figure(agent.queued, "queued"),
    figure(agent.rate, "per second"),
    h("div.spark", { title: "Messages in the main queue, over 5 minutes" }, plot(agent.points.map((it) => it?.depth ?? null))));
}

function overview({ agents, places }) {
  const troubled = agents.filter((agent) => agent.trouble_count).length;
  const verdict = troubled ? `${troubled} of ${counted(agents.length, "agent")} need${troubled === 1 ? "s" : ""} attention` : `${counted(agents.length, "agent")}, no trouble`;
  return [
    h("header.title", h("h1", agents.length ? verdict : "No agents")),
    agents.length
      ? h("div.summaries", [...agents].sort((a, b) => RANK[level(a)] - RANK[level(b)]).map(summary))
      : h("p", `There is no agent file in ${places.join(", ")}. One that is put there appears here.`),
  ];
}

function content(view) {
  if (!state.route.agent) return overview(view);
  if (view.agent?.file === state.route.agent) return agentPage(view.agent);
  return h("p.empty", view.agents.some((it) => it.file === state.route.agent) ? "Loading…" : "There is no such agent.");
}

function render() {
  const { token, view, lost, notice } = state;
  const banner = h("div.lost", { role: "alert" }, lost && `${capital(lost)}. What is shown may be out of date.`);
  const page = view && h("div.frame", { class: lost && "stale" }, sidebar(view), h("main", content(view)));
  patch(app, token ? [banner, h("div.notice", { role: "status" }, notice?.text), page] : signIn());
  const grave = view?.agents.filter((agent) => level(agent) === "grave").length;
  document.title = `${lost && token ? "(?) " : grave ? `(${grave}) ` : ""}${view?.agent ? `${view.agent.name} · ` : ""}plantpost`;
  patch(dialog, state.dialog?.draw(state.dialog));
  if (state.dialog && !dialog.open) dialog.showModal();
  else if (!state.dialog) dialog.close();
  else if (!dialog.contains(document.activeElement)) dialog.querySelector("[autofocus]").focus();
}

let newest = 0;

async function refresh() {
  const [{ token }, turn] = [state, ++newest];
  if (token) {
    const outcome = await ask("view", { agent: state.route.agent, seconds: state.seconds }, AbortSignal.timeout(10_000)).then(
      (view) => ({ view, lost: null }),
      (error) => ({ lost: error.message }),
    );
    if (token === state.token && turn === newest) Object.assign(state, outcome);
  }
  render();
}

/** A token in the address is taken out of it at once. */
function navigate() {
  const { token, ...route } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (token) {
    setToken(token);
    history.replaceState(null, "", location.pathname);
  }
  state.route = { ...route, tab: Object.hasOwn(TABS, route.tab) ? route.tab : "flow" };
  tab?.stop?.();
  tab = state.token && route.agent ? TABS[state.route.tab] : null;
  tab?.start?.();
  closeDialog();
  refresh();
}

Object.assign(state, { render, onChange: () => (tab?.reload?.(), refresh()) });
dialog.addEventListener("close", () => !dialog.open && state.dialog && closeDialog());
addEventListener("hashchange", navigate);
navigate();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, 1000));
  if (state.token && !document.hidden) tab?.tick?.();
  await refresh();
}
