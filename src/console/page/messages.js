// The messages of one queue, a page at a time. The list holds still until it is asked for again.

import { actionButtons, show } from "./actions.js";
import { button, h, table } from "./dom.js";
import { capital, counted, number, prose, time } from "./format.js";
import { Fetched, changing, link, search, state } from "./state.js";

const PAGE = 50;
const FIELDS = [
  ["notification", "Notification", {}],
  ["destination", "Destination", {}],
  ["topic", "Topic", { placeholder: "plant/+/part" }],
  ["uuid", "UUID", { pattern: "\\s*[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}\\s*" }],
  ["since", "From", { type: "datetime-local" }],
  ["before", "Before", { type: "datetime-local" }],
];

const fetched = new Fetched();
/** What is typed in the form, and what stood there when it was last applied. */
let typed, applied;
/** The filter that the list was fetched with, or why what was applied is none. */
let filter, fault;
/** Where each page up to this one starts. */
let starts;
/** What a search that is under way has found. */
let partial;
let chosen, showsFilters;

const queue = () => state.route.queue ?? "main";
const which = (filter, from = 0) => ({ agent: state.route.agent, queue: queue(), filter, from });
const these = (messages) => ({ ...which({ uuids: messages.map((it) => it.uuid) }, messages[0].position), until: messages.at(-1).position + 1 });

function load() {
  fetched.clear();
  [chosen, partial] = [new Set(), null];
  if (fault) return;
  const seen = changing((found) => (partial = found));
  fetched.load((ask) => search(ask, { ...which(filter, starts.at(-1)), purpose: "list", most: PAGE }, seen));
}

function applyFilter() {
  const text = (name) => typed[name]?.trim() || undefined;
  const moment = (name) => (typed[name] ? Date.parse(typed[name]) : undefined);
  filter = { uuids: text("uuid") ? [text("uuid")] : [], since: moment("since"), before: moment("before") };
  for (const name of ["notification", "destination", "topic"]) filter[name] = text(name);
  // JSON would turn a time that cannot be read into null, which means no limit at all.
  const unread = FIELDS.find(([name]) => Number.isNaN(filter[name]));
  fault = unread && `${unread[1]}: ${typed[unread[0]]} is not a time. A year has four digits.`;
  [applied, starts] = [{ ...typed }, [0]];
  load();
}

/** A date that is only partly typed has no value, and shows only in its field's validity. */
const isEdited = () => FIELDS.some(([name]) => (typed[name] ?? "") !== (applied[name] ?? "")) || !!document.querySelector(".filters :invalid");

function start() {
  [typed, showsFilters] = [{}, false];
  applyFilter();
}

function filters() {
  const field = ([name, label, attributes]) =>
    h("label.field", label, h("input", { name, value: typed[name] ?? "", oninput: changing((event) => (typed[name] = event.target.value)), ...attributes }));
  const onsubmit = changing((event) => (event.preventDefault(), applyFilter()));
  return h("form.filters", { onsubmit }, FIELDS.map(field), h("div.buttons", h("button", "Apply"), button("Clear", changing(start))));
}

function list(messages) {
  const box = (some, label) => {
    const oninput = changing(({ target }) => some.forEach((it) => (target.checked ? chosen.add(it) : chosen.delete(it))));
    return h("input", { type: "checkbox", checked: some.every((it) => chosen.has(it)), oninput, "aria-label": label });
  };
  const columns = [
    ["Time", "", (it) => time(it.time)],
    ["Notification", "", (it) => it.notification],
    ["Destination", "wide", (it) => it.destination],
    ["Topic", "mono wide", (it) => it.topic],
    ["Seq", "number", (it) => it.seq],
    ["Attempts", "number wide", (it) => it.attempts || null],
    ["Last error", "text wide", (it) => it.last_error],
    ["", "tight", (it) => button("Show", () => show(these([it])), { class: "plain" })],
  ];
  if (state.view.role === "operator") columns.unshift([box(messages, "Choose this page"), "tight", (it) => box([it], "Choose")]);
  return table(columns, messages, (it) => ({ "data-key": it.uuid, class: chosen.has(it) && "chosen" }));
}

function results() {
  if (fault) return h("p.empty.error", fault);
  if (fetched.error) return [h("p.empty.error", prose(fetched.error)), h("div.bar", button("Try again", changing(load)))];
  if (!fetched.data) {
    const progress = partial ? `Searching… ${counted(partial.looked_at, "message")} looked at.` : "Loading…";
    return [h("p.empty", progress), partial?.messages.length > 0 && list(partial.messages)];
  }
  const { messages, next } = fetched.data;
  const picked = messages.filter((it) => chosen.has(it));
  const isFiltered = Object.values(filter).flat().some((value) => value !== undefined);
  const actions = picked.length
    ? actionButtons(these(picked), (verb) => `${verb} ${picked.length}`)
    : actionButtons(which(filter), (verb) => `${verb} ${isFiltered ? "matches" : "all"}`, { disabled: isEdited() });
  const turn = (label, change, disabled) => button(label, changing(() => (change(), load())), { disabled });
  return [
    h("div", isEdited() && h("p.empty", "The filter was changed and not applied. The list still goes by the old one.")),
    h("div.bar", h("div.buttons", messages.length > 0 && actions),
      h("div.buttons", turn("Refresh", () => {}), (starts.length > 1 || next !== null) && [
        turn("Previous", () => starts.pop(), starts.length === 1), h("span.quiet", `Page ${starts.length}`), turn("Next", () => starts.push(next), next === null)])),
    messages.length ? list(messages) : h("p.empty", isFiltered ? "No message matches." : "No messages."),
  ];
}

function draw({ file, status }) {
  const choice = (name) =>
    h("a", { href: link({ agent: file, tab: "messages", queue: name }), "aria-current": name === queue() && "true" },
      capital(name), h("span.count", status && number(status.queues[name] ?? 0)));
  return [
    h("div.queues", h("nav.choices", { "aria-label": "Queues" }, Object.keys(state.view.verbs).map(choice)),
      !showsFilters && button("Filter", changing(() => (showsFilters = true)))),
    h("section.card", showsFilters && filters(), results()),
  ];
}

export const messages = { draw, start, reload: load, stop: () => fetched.clear() };
