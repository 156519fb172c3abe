// The pieces that pages are made of.

import { queryString } from "./api.js";
import { fill, h } from "./dom.js";
import { trimmed, visible } from "./format.js";

export const address = (page, query = {}) => `#/${page}${queryString(query)}`;

export const link = (page, query, ...children) => h("a", { href: address(page, query) }, children);

export const muted = (...children) => h("span", { class: "muted" }, children);

/** A value from outside. It is cut to its column, and cannot change the direction of its neighbours. */
export function datum(value) {
  return value == null ? muted("–") : h("bdi", { title: visible(value) }, visible(value));
}

const TAIL = 6;

/** An id. Where it must be cut, its middle goes, since ids often differ only at their ends. */
export function identifier(value) {
  const characters = [...visible(value)];
  const cut = Math.max(characters.length - TAIL, 0);
  const part = (from, to) => h("span", null, characters.slice(from, to).join(""));
  return h("bdi", { class: "id", title: visible(value) }, part(0, cut), part(cut));
}

export const badge = (word) => h("span", { class: "badge", "data-kind": word }, word);

export const heading = (title, ...tools) => h("div", { class: "heading" }, h("h1", null, title), tools);

export function panel(title, note, ...children) {
  const header = h("header", null, h("h2", null, title), note && muted(note));
  return h("section", { class: "panel", "aria-label": title }, header, children);
}

export const empty = (title, ...hint) => h("div", { class: "empty" }, h("p", null, title), h("p", null, muted(hint)));

export function failure(error, retry) {
  const again = retry && h("button", { type: "button", onclick: retry }, "Try again");
  return h("div", { class: "notice bad", role: "alert" }, h("span", null, error.message), again);
}

/** Columns are `{title, cell(row), width?, right?, wrap?}`. */
export function table(columns, rows, rowClass = () => null) {
  const classes = ({ right, wrap }) => (right ? "right" : wrap ? "wrap" : null);
  const title = (column) =>
    h("th", { scope: "col", class: classes(column), style: { width: column.width } }, column.title);
  const line = (row) =>
    h(
      "tr",
      { class: rowClass(row) },
      columns.map((column) => h("td", { class: classes(column), "data-title": column.title }, column.cell(row))),
    );
  const element = h(
    "table",
    null,
    h("thead", null, h("tr", null, columns.map(title))),
    h("tbody", null, rows.map(line)),
  );
  return h("div", { class: columns.length > 4 ? "table wide" : "table" }, element);
}

/** Links of which one is current. `options` are `[address, text, whether it is current]`. */
export function segments(label, options) {
  const option = ([href, text, current]) => h("a", { href, "aria-current": current && "true" }, text);
  return h("div", { class: "segments", role: "group", "aria-label": label }, options.map(option));
}

export function tile(label, value, note, kind) {
  const name = h("span", { class: "muted" }, label);
  return h("div", { class: "tile" }, name, h("strong", { class: kind }, value), h("span", { class: "muted" }, note));
}

/** Says what a server with no archive cannot show. */
export const needsArchive = (what) => h("div", { class: "notice plain" }, `This server has no archive, so ${what}`);

/** After the first half of a double click or a held key, another row's button may be in this one's place. */
export function button(text, action, attributes) {
  const onclick = (event) => event.detail < 2 && action();
  const onkeydown = (event) => event.repeat && event.key === "Enter" && event.preventDefault();
  return h("button", { type: "button", onclick, onkeydown, ...attributes }, text);
}

export function pairs(entries) {
  return h(
    "dl",
    null,
    entries.map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))),
  );
}

export const field = (label, attributes) =>
  h("label", null, label, h("input", { autocomplete: "off", spellcheck: "false", ...attributes }));

/** `options` are `[value, text]`. */
export function choice(label, attributes, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("label", null, label, h("select", attributes, options.map(option)));
}

/** `submit` is given the fields' values by name, trimmed. */
export function form(submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    const values = [...new FormData(event.target)].filter(([, value]) => typeof value === "string");
    submit(Object.fromEntries(values.map(([name, value]) => [name, trimmed(value)])));
  };
  return h("form", { class: "toolbar", onsubmit }, children);
}

/**
 * A line that reports how an action ended: `outcome.of(action)` shows what it resolves to, or its failure. That is
 * `{text, buttons?, warns?}`. The line takes the focus, so that no key press can repeat the action on another row.
 */
export function outcomeLine(kind) {
  const element = h("div", { role: "status", class: kind, tabindex: -1 });
  element.of = async (action) => {
    element.focus({ preventScroll: true });
    try {
      const { text, buttons = [], warns } = await action();
      const choices = buttons.filter(Boolean).map(([label, next]) => button(label, () => element.of(next)));
      const notice = [h("span", null, text), h("span", { class: "buttons" }, choices)];
      fill(element, h("div", { class: warns ? "notice warn" : "notice" }, notice));
    } catch (error) {
      fill(element, failure(error));
    }
  };
  return element;
}

export function meter(part, whole) {
  return h("span", { class: "meter" }, h("span", { style: { width: `${whole ? (100 * part) / whole : 0}%` } }));
}
