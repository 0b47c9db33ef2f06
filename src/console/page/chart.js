// Charts of queue depth and delivery rate. A stretch in which the agent was not seen stays empty.

import { h } from "./dom.js";
import { duration, number } from "./format.js";
import { changing, state } from "./state.js";

/** The index of the point under the pointer, in both charts. */
let pointed = null;

/** A round number, whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8, 10, 20].find((step) => step * power >= value * 1.05) * power;
}

export function plot(values, top = ceiling(Math.max(...values))) {
  const stretches = [[]];
  values.forEach((value, x) => (value === null ? stretches.push([]) : stretches.at(-1).push([x, 100 - (100 * value) / top])));
  const drawn = stretches.filter((stretch) => stretch.length);
  const line = (stretch) => `M${stretch.join("L")}h0`;
  const area = (stretch) => `${line(stretch)}V100H${stretch[0][0]}Z`;
  const frame = { viewBox: `0 0 ${values.length - 1} 100`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return h("svg", frame, h("path.area", { d: drawn.map(area).join("") }), h("path.line", { d: drawn.map(line).join("") }));
}

export function chart(title, values, present) {
  const top = ceiling(Math.max(...values));
  const picture = plot(values, top);
  if (pointed !== null) picture.append(h("line.cursor", { x1: pointed, x2: pointed, y1: 0, y2: 100 }));
  const onpointermove = changing(({ currentTarget, clientX }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    pointed = Math.round(Math.min(1, Math.max(0, (clientX - left) / width)) * (values.length - 1));
  });
  const value = pointed === null ? present : values[pointed];
  const ago = pointed !== null && `${duration((state.seconds * (values.length - pointed)) / values.length)} ago`;
  return h(
    "figure.chart",
    h("figcaption", h("span", title), h("span.quiet", ago), h("strong", value == null ? "–" : number(value))),
    h("div.scale", [top, top / 2, 0].map((tick) => h("span", tick.toLocaleString("en-US", { notation: "compact" })))),
    h("div.plot", { onpointermove, onpointerleave: changing(() => (pointed = null)) }, picture),
    h("div.span", h("span", `${state.seconds / 60} min ago`), h("span", "now")),
  );
}
