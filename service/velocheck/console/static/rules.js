// The active rule set, with how often each rule fired. Rules are changed in their files, never here.

import { get } from "./api.js";
import { searchLink } from "./columns.js";
import { h } from "./dom.js";
import { count, dateTime, duration, share, visible } from "./format.js";
import { region } from "./live.js";
import { badge, empty, heading, muted, panel, table } from "./parts.js";
import { SPANS, chosenSpan, decided, spanPicker } from "./span.js";
import { activeRules, onNewRules } from "./status.js";
import { trialPanel } from "./trial.js";

export function effect({ action, score, final, stage, rollout, tags = [] }) {
  const chip = (text) => h("span", { class: "chip" }, visible(text));
  const points = Number(score) !== 0 && chip(`score ${score > 0 ? "+" : ""}${score}`);
  const marks = [final && "final", stage && "on feedback", rollout != null && `live for ${rollout}%`, ...tags];
  return h("span", { class: "buttons" }, action && badge(action), points, marks.filter(Boolean).map(chip));
}

async function ruleTable(span) {
  // The rules can be read while Redis is down, although their counts cannot.
  const [{ rules, thresholds }, stats] = await Promise.all([activeRules(), get("stats", { span }).catch(() => null)]);
  const live = new Map(Object.entries(stats?.rules ?? {}));
  const shadow = new Map(Object.entries(stats?.shadow ?? {}));
  const hits = (counts) => (rule) => (counts.has(rule.id) ? count(counts.get(rule.id)) : muted(stats ? 0 : "–"));
  const ofTraffic = ({ id }) => muted(share((live.get(id) ?? 0) + (shadow.get(id) ?? 0), stats && decided(stats)));
  const condition = (rule) => [
    h("code", null, rule.when),
    rule.description && h("div", { class: "muted" }, rule.description),
  ];
  const limits = Object.entries(thresholds).map(([decision, score]) =>
    h("span", null, badge(decision), ` from ${score}`),
  );
  const columns = [
    { title: "Rule", width: "15rem", cell: (rule) => searchLink("rule", rule.id) },
    { title: "Mode", width: "6.5rem", cell: (rule) => (rule.mode === "live" ? muted("live") : badge(rule.mode)) },
    { title: "Effect", width: "10rem", wrap: true, cell: effect },
    { title: "Condition", wrap: true, cell: condition },
    { title: "Live hits", width: "6rem", right: true, cell: hits(live) },
    { title: "Shadow hits", width: "7rem", right: true, cell: hits(shadow) },
    { title: "Share", width: "5.5rem", right: true, cell: ofTraffic },
  ];
  return [
    table(columns, rules),
    limits.length > 0 && h("div", { class: "foot start" }, muted("Score thresholds"), limits),
  ];
}

async function warmingTable() {
  const rows = Object.entries((await activeRules()).warming).sort(([, a], [, b]) => a.localeCompare(b));
  if (!rows.length) return empty("Every feature has a full window of history.");
  const columns = [
    { title: "Feature", cell: ([name]) => h("code", null, name) },
    { title: "Full at (UTC)", width: "12.5rem", cell: ([, time]) => muted(dateTime(time)) },
    {
      title: "In",
      width: "7rem",
      right: true,
      cell: ([, time]) => duration(Math.max(Date.parse(time) - Date.now(), 0)),
    },
  ];
  return table(columns, rows);
}

async function files() {
  const file = ([name, text]) => h("details", null, h("summary", null, name), h("pre", null, text));
  return Object.entries((await activeRules()).sources).map(file);
}

export function rulesPage(query, signal) {
  const span = chosenSpan(query);
  const rules = region(() => ruleTable(span), { signal, everyMs: 5000 });
  const warming = region(warmingTable, { signal, everyMs: 10_000 });
  const sources = region(files);
  for (const part of [rules, warming, sources]) onNewRules(signal, part.reload);
  return [
    heading("Rules", spanPicker("rules", span)),
    trialPanel(),
    panel("Active rules", `hits in the last ${SPANS[span]}`, rules),
    h(
      "div",
      { class: "columns" },
      panel("Features still warming", "their history is shorter than their window", warming),
      panel("Rule files", "save a file to change a rule", sources),
    ),
  ];
}
