// Managed lists and managed tables.

import { addEntries, expiryField, removeButton } from "./adding.js";
import { post } from "./api.js";
import { ruleLink, valueOf } from "./columns.js";
import { fill, h } from "./dom.js";
import { counted, dateTime, trimmed } from "./format.js";
import { region } from "./live.js";
import { Pager } from "./paging.js";
import { address, datum, empty, field, form, heading, muted, outcomeLine, panel, segments, table } from "./parts.js";
import { activeRules, onNewRules, status } from "./status.js";
import { containsForm, tableView } from "./tables.js";

const ROWS = 50;

function addForm(name, outcome, done) {
  const text = h("textarea", { name: "entries", rows: 3, required: true, spellcheck: "false" });
  const byLine = h("input", { type: "checkbox" });
  const submitter = h("button", { class: "primary" }, "Add");
  const entries = () => [
    ...new Set(
      text.value
        .split(byLine.checked ? /\n/ : /[\s,;]+/)
        .map(trimmed)
        .filter(Boolean),
    ),
  ];
  const recount = () =>
    (submitter.textContent = entries().length ? `Add ${counted(entries().length, "entry", "entries")}` : "Add");
  const read = async ([file]) => {
    const found = await post("list-file", file, { name: file.name });
    [text.value, byLine.checked] = [found.entries.join("\n"), true];
    recount();
    const notes = found.notes.map((note) => h("div", null, `${note}.`));
    return {
      text: [`Read ${counted(found.entries.length, "entry", "entries")}. Check them, and then add them.`, notes],
      warns: notes.length > 0,
    };
  };
  const onchange = ({ target }) => target.files.length && outcome.of(() => read(target.files));
  const submit = ({ keep, note }) =>
    outcome.of(async () => {
      if (!entries().length) throw new Error("There is no entry to add.");
      const result = await addEntries(name, entries(), keep, note, done);
      element.reset();
      recount();
      return result;
    });
  const element = form(
    submit,
    h("label", { class: "whole" }, "New entries", text),
    h(
      "label",
      { class: "inline whole" },
      byLine,
      "One entry a line. Otherwise spaces, commas and semicolons part them too.",
    ),
    field("Or read a file", { type: "file", onchange }),
    expiryField(),
    field("Note", { name: "note", maxlength: 1024 }),
    submitter,
  );
  element.addEventListener("input", recount);
  return element;
}

/** The key field that the rules look up in a list. */
async function fieldOf(name) {
  const tests = (await activeRules()).rules.flatMap(({ when }) => [...when.matchAll(/(\w+)\s+(?:not\s+)?in\s+(\w+)/g)]);
  return tests.find((test) => test[2] === name)?.[1];
}

function listView(name, state, signal) {
  const outcome = outcomeLine("toast");
  const query = { contains: state.contains, sorted: true };
  const pager = new Pager({
    path: `lists/${encodeURIComponent(name)}`,
    query,
    field: "entries",
    size: ROWS,
    page: "lists",
    state,
  });
  const draw = async () => {
    const [rows, key] = await Promise.all([pager.read(), fieldOf(name)]);
    const columns = [
      { title: "Entry", cell: ({ entry }) => valueOf(key, entry) },
      { title: "Added", width: "12.5rem", cell: ({ added }) => muted(dateTime(added)) },
      { title: "Expires", width: "12.5rem", cell: ({ expires }) => muted(expires ? dateTime(expires) : "never") },
      { title: "Rule or note", wrap: true, cell: ({ rule, note }) => (rule ? ruleLink(rule) : datum(note)) },
      { title: "", width: "7rem", right: true, cell: (row) => removeButton(name, row, outcome, entries.reload) },
    ];
    const nothing = pager.atEnd ? (state.contains ? "No entry matches." : "This list is empty.") : "No match so far.";
    const total = `${counted(pager.reply.total, "entry", "entries")} in all. Those that expire first come first.`;
    return [
      rows.length ? table(columns, rows) : empty(nothing),
      pager.buttons("Previous", "Next", pager.reply.total > 0 && total),
    ];
  };
  const held = () => entries.querySelector("table:hover, table:focus-within");
  const entries = region(draw, { signal, everyMs: 5000, held });
  const searching = containsForm("Entry contains", name, state);
  return [
    panel(name, null, searching, entries),
    panel(`Add to ${name}`, null, addForm(name, outcome, entries.reload)),
    outcome,
  ];
}

export function listsPage(state, signal) {
  const tabs = h("div");
  const all = () => [...status().managed_lists, ...status().managed_tables];
  const chosen = state.name ?? all()[0];
  const isTable = status().managed_tables.includes(chosen);
  const wasDeclared = all().includes(chosen);
  const showTabs = () => {
    const tab = (name) => [address("lists", { name }), name, name === chosen];
    fill(tabs, all().length > 0 && segments("Managed lists and tables", all().map(tab)));
  };
  showTabs();
  // A reload of the rules leaves the rest of the page alone, since somebody may be typing in it.
  onNewRules(signal, () => (wasDeclared ? showTabs() : dispatchEvent(new HashChangeEvent("hashchange"))));
  if (wasDeclared) return [heading("Lists", tabs), (isTable ? tableView : listView)(chosen, state, signal)];
  const example = h("code", null, "lists: {blocked_cards: {managed: true}}");
  const nothing = state.name
    ? empty(["The rules declare no managed list or table called ", datum(state.name), "."])
    : empty("The rule set has no managed list.", "Declare one in a rule file: ", example);
  return [heading("Lists", tabs), h("section", { class: "panel" }, nothing)];
}
