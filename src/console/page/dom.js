// Builds elements, and brings the page up to date in place, so that focus, scrolling and selected text
// outlast a refresh. A string only ever becomes a text node or an attribute's value.

const SVG = new Set(["svg", "path", "line"]);
const PROPERTIES = ["onclick", "oninput", "onsubmit", "onpointermove", "onpointerleave", "value", "checked"];

/** `h("td.number", { title }, child, ...)`. The attributes are optional, and children that are false are left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.append(...present(children));
  element.properties = {};
  for (const [key, value] of Object.entries(attributes)) {
    if (PROPERTIES.includes(key)) element[key] = element.properties[key] = value;
    else if (key === "class") classes.push(value || "");
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");
}

/** Makes the children of `parent` like `children`. One whose `data-key` differs is replaced, so that a click cannot land on another's button. */
export function patch(parent, children) {
  const fresh = present([children]);
  fresh.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.nodeName !== child.nodeName || old.dataset?.key !== child.dataset?.key) old.replaceWith(child);
    else if (old.nodeType !== Node.TEXT_NODE) update(old, child);
    else if (old.data !== child.data) old.data = child.data;
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

function update(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patch(old, [...fresh.childNodes]);
  for (const key of Object.keys({ ...old.properties, ...fresh.properties })) {
    if (old[key] !== fresh.properties[key]) old[key] = fresh.properties[key] ?? null;
  }
  old.properties = fresh.properties;
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, "data-key": label, ...attributes }, label);
}

/** Each column is `[heading, class, cell]`. */
export function table(columns, rows, attributes = () => ({})) {
  const line = (row) => h("tr", attributes(row), columns.map(([, kind, cell]) => h("td", { class: kind }, cell(row))));
  const headings = columns.map(([heading, kind]) => h("th", { class: kind, scope: "col" }, heading));
  return h("div.scroll", h("table", h("thead", h("tr", headings)), h("tbody", rows.map(line))));
}

/** Pairs of a name and a value. Those without a value are left out. */
export function facts(pairs) {
  return h("dl", pairs.filter(([, value]) => value != null).map(([name, value]) => [h("dt", name), h("dd", value)]));
}

/** Trouble has a shape as well as a colour. */
export function mark(level) {
  return h("span.mark", { class: level, "aria-hidden": "true" });
}
