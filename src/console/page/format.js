// Numbers, times and sentences as people read them.

import { h } from "./dom.js";

export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 100 ? 1 : 0 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(count || 1) / 10));
  return `${number(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  if (days) return `${days} d ${hours} h`;
  if (hours) return `${hours} h ${minutes} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}

/** In the browser's time zone, with the date unless it is today's. Swedish writes both as ISO 8601 does. */
export function time(label) {
  const date = new Date(label);
  const isToday = date.toDateString() === new Date().toDateString();
  return h("time", { title: label }, isToday ? date.toLocaleTimeString("sv") : date.toLocaleString("sv"));
}

/** What stands in backticks is set as code. */
export function prose(text, code = (part) => h("code", part)) {
  return sentence(text).split("`").map((part, index) => (index % 2 ? code(part) : part));
}

/** Only a word that cannot be the name of a tag is given a capital. */
const sentence = (text) => text.replace(/^(the|a|no|nothing|it|its|if|run|see|set|cannot|check|correct|remove|restore|delivery|messages) /, capital);

/** Indents JSON without parsing its numbers, which could round them. Other text is left as it is. */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(depth, 20));
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return token === "," ? "," + line() : token === ":" ? ": " : token.trim();
  });
}
