// Edits the rows of a managed table.

import { call, entryPath, get } from "./api.js";
import { fill, h } from "./dom.js";
import { counted, dateTime, visible } from "./format.js";
import { region } from "./live.js";
import { Pager } from "./paging.js";
import { address, button, choice, datum, empty, field, form, muted, outcomeLine, panel, table } from "./parts.js";

const ROWS = 50;
const FLAGS = [
  ["", "null"],
  ["true", "true"],
  ["false", "false"],
];
const HINTS = { number: "a number", time: "2026-03-01T12:00:00Z" };

export function tableView(name, state) {
  const outcome = outcomeLine("toast");
  const path = `tables/${encodeURIComponent(name)}`;
  const pager = new Pager({
    path,
    query: { contains: state.contains },
    field: "rows",
    size: ROWS,
    page: "lists",
    state,
  });
  const editor = h("div");

  /** A `row` of null removes it. Numbers go as text, so that they keep every digit. */
  const change = async (key, row, verb) => {
    const target = entryPath("tables", name, key);
    const before = await get(target).then(
      (found) => found.row,
      (error) => (error.status === 404 ? null : Promise.reject(error)),
    );
    const text = (value) => (value === null || typeof value === "boolean" ? value : String(value));
    const cells = row && Object.fromEntries(Object.entries(row).map(([column, value]) => [column, text(value)]));
    await (row ? call("PUT", target, {}, cells) : call("DELETE", target));
    await rows.reload();
    const done = verb ?? (row ? (before ? "Replaced" : "Added") : "Removed");
    return {
      text: [`${done} the row `, datum(key), "."],
      buttons: [!verb && ["Undo", () => change(key, before, "Undid the change to")]],
    };
  };

  const edit = ({ key = "", row = {} }) => {
    const columns = Object.entries(pager.reply.columns);
    const input = ([column, type], at) =>
      type === "bool"
        ? choice(column, { name: at }, FLAGS, String(row[column] ?? ""))
        : field(column, {
            name: at,
            value: row[column] == null ? null : String(row[column]),
            placeholder: HINTS[type],
          });
    const submit = (values) => {
      const cell = ([column, type], at) => [
        column,
        type === "bool" && values[at] ? values[at] === "true" : values[at] || null,
      ];
      outcome.of(() => change(values.key, Object.fromEntries(columns.map(cell))).then((result) => (edit({}), result)));
    };
    fill(
      editor,
      form(
        submit,
        field("Key", { name: "key", value: key, required: true }),
        columns.map(input),
        h("button", { class: "primary" }, "Save"),
      ),
    );
  };

  const actions = (found) => {
    const named = (verb) => ({ "aria-label": `${verb} ${visible(found.key)}` });
    const open = () => (edit(found), editor.querySelectorAll("input, select")[1].focus());
    return h(
      "span",
      { class: "buttons" },
      button("Edit", open, named("Edit")),
      button("Remove", () => outcome.of(() => change(found.key, null)), named("Remove")),
    );
  };

  const rows = region(async () => {
    const found = await pager.read();
    if (!editor.hasChildNodes()) edit({});
    const columns = [
      { title: "Key", cell: ({ key }) => datum(key) },
      ...Object.keys(pager.reply.columns).map((title) => ({ title, cell: ({ row }) => datum(row[title]) })),
      { title: "Changed", width: "12.5rem", cell: ({ changed }) => muted(dateTime(changed)) },
      { title: "", width: "11rem", right: true, cell: actions },
    ];
    const nothing = empty(state.contains ? "No row matches." : "This table is empty.");
    return [
      found.length ? table(columns, found) : nothing,
      pager.buttons("Previous", "Next", `${counted(pager.reply.total, "row")} in all.`),
    ];
  });
  const searching = containsForm("Key contains", name, state);
  return [
    panel(name, "a managed table", searching, rows),
    panel("Add or replace a row", "an empty cell is null", editor),
    outcome,
  ];
}

/** Narrows the managed list or table called `name` to what contains some text. */
export function containsForm(label, name, state) {
  const search = ({ contains }) => (location.hash = address("lists", { name, contains }));
  return form(search, field(label, { name: "contains", value: state.contains }), h("button", null, "Search"));
}
