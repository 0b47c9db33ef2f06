// The live values and the history. The console filters and pages them, so the page holds a hundred rows at most.

import { button, h, mark, table } from "./dom.js";
import { number, prose, time } from "./format.js";
import { Fetched, changing, state } from "./state.js";

function listing(path, { columns, controls = () => null, empty, isLive }) {
  const fetched = new Fetched();
  let query;
  const load = () => fetched.load((ask) => ask(path, { agent: state.route.agent, ...query }));
  const change = (part) => (Object.assign(query, { page: 0 }, part), load());

  function pager({ total, page, size, rows }) {
    const turn = (label, by, disabled) => button(label, () => change({ page: page + by }), { disabled });
    const last = page * size + rows.length;
    return total > 0 && h("div.buttons", h("span.quiet", `${number(page * size + 1)}–${number(last)} of ${number(total)}`),
      total > size && [turn("Previous", -1, page === 0), turn("Next", 1, last === total)]);
  }

  function draw(agent) {
    const { data, error } = fetched;
    const nothing = h("p.empty", { class: error && "error" }, error ? prose(error) : data ? empty(agent, query) : "Loading…");
    const isCurrent = data?.total > 0 && (!isLive || agent.status);
    return h("section.card", h("div.bar", h("div.buttons", controls(query, change)), isCurrent && pager(data)), isCurrent ? table(columns, data.rows) : nothing);
  }

  return {
    draw,
    start: () => ((query = { page: 0, text: "", only_bad: false }), load()),
    reload: load,
    tick: () => isLive && !fetched.isBusy && load(),
    stop: () => fetched.clear(),
  };
}

export const values = listing("values", {
  isLive: true,
  columns: [
    ["Tag", "mono text", (it) => it.tag],
    ["Value", "mono text value", (it) => (it.quality && it.value === "null" ? "–" : it.value)],
    ["Quality", "", (it) => (it.quality ? [mark("warning"), it.quality] : h("span.quiet", "Good"))],
    ["Time", "wide quiet", (it) => time(it.time)],
  ],
  controls: (query, change) => [
    h("input", { type: "search", placeholder: "Find a tag", "aria-label": "Find a tag", value: query.text, oninput: ({ target }) => change({ text: target.value }) }),
    h("label.check", h("input", { type: "checkbox", checked: query.only_bad, oninput: ({ target }) => change({ only_bad: target.checked }) }), "Only those not good"),
  ],
  empty: ({ status }, query) =>
    !status?.pid ? "Only a running agent has values." : query.text || query.only_bad ? "No tag matches." : "No tag has been read yet.",
});

export const history = listing("history", {
  columns: [
    ["Time", "", (it) => time(it.time)],
    ["Who", "", (it) => it.who],
    ["What", "text", (it) => it.what],
    ["Count", "number", (it) => (it.count ? number(it.count) : null)],
    ["Reason", "text", (it) => it.reason],
  ],
  controls: (query, change) => button("Refresh", changing(() => change({ page: query.page }))),
  empty: () => "Nobody has acted on this agent's queue, and there has been no gap in recording.",
});
