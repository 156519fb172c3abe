// The events inside the window behind one feature of one decision.

import { get } from "./api.js";
import { COLUMNS } from "./columns.js";
import { h } from "./dom.js";
import { count, counted, dateTime, duration, instant } from "./format.js";
import { region } from "./live.js";
import { Pager } from "./paging.js";
import { choice, datum, empty, form, muted, panel, table } from "./parts.js";

const MOST_EVENTS = 100;
const MOST_SEARCHES = 5;

/** Only the archive names a window's events. A card's events are matched to its decisions where a time is unique. */
async function withDecisions(events, decision, feature) {
  const { card_id } = decision.transaction;
  const pager = new Pager("decisions", { card_id }, "decisions", 2 * MOST_EVENTS);
  const remembered = feature.own_card && card_id != null ? await pager.read(MOST_SEARCHES) : [];
  const decisionsAt = Map.groupBy(remembered, ({ timestamp }) => timestamp);
  const eventsAt = Map.groupBy(events, ({ timestamp }) => timestamp);
  return events.map((event) => {
    const candidates = decisionsAt.get(event.timestamp);
    const certain = candidates?.length === 1 && eventsAt.get(event.timestamp).length === 1;
    return { ...event, decision: event.current ? decision : certain ? candidates[0] : null };
  });
}

function strip({ start, end, events }) {
  const from = Date.parse(start);
  const length = Math.max(Date.parse(end) - from, 1);
  const mark = ({ timestamp, current }) =>
    h("i", {
      class: current && "current",
      title: instant(timestamp),
      style: { left: `${(100 * (Date.parse(timestamp) - from)) / length}%` },
    });
  const ends = h("div", { class: "ends" }, muted(dateTime(start)), muted(duration(length)), muted(dateTime(end)));
  return [
    h("div", { class: "strip", role: "img", "aria-label": "The events along the window" }, events.map(mark)),
    ends,
  ];
}

function eventTable(events, decision, payments) {
  const offset = ({ timestamp, current }) => {
    const before = Date.parse(decision.timestamp) - Date.parse(timestamp);
    if (current) return h("b", null, "this one");
    return before ? `${duration(Math.abs(before))} ${before > 0 ? "before" : "after"}` : "same time";
  };
  const ofDecision = (column) => ({
    ...column,
    width: null,
    cell: (event) => (event.decision ? column.cell(event.decision) : datum()),
  });
  const matched = events.some((event) => event.decision && !event.current);
  const named = events.some((event) => event.id != null && !event.current);
  const columns = [
    { title: "Time (UTC)", width: "14.5rem", cell: ({ timestamp }) => muted(instant(timestamp)) },
    { title: "When", width: "9.5rem", cell: offset },
    events.some(({ value }) => value != null) && { title: "Value", right: true, cell: ({ value }) => datum(value) },
    ...(matched ? [COLUMNS.id, COLUMNS.merchant, COLUMNS.amount].map(ofDecision) : []),
    named && !matched && { title: "Id", cell: ({ id }) => (id == null || !payments ? datum(id) : COLUMNS.id.cell({ id })) },
    matched && { ...ofDecision(COLUMNS.decision), width: COLUMNS.decision.width },
  ];
  return h(
    "div",
    { class: "scroll", tabindex: 0 },
    table(columns.filter(Boolean), events.toReversed(), (event) => event.current && "current"),
  );
}

async function timeline(decision, feature) {
  const found = await get("timeline", { id: decision.id, feature: feature.name, limit: MOST_EVENTS });
  const { events, total } = found;
  if (!total) return empty("The window holds no events.", "It was empty, or its events are no longer kept.");
  const cut = events.length < total ? `; the newest ${count(events.length)} are shown` : "";
  const read = [h("code", null, feature.name), " was ", h("b", null, datum(feature.value ?? "null"))];
  const sentence = h("p", null, read, `. Its window now holds ${counted(total, "event")}${cut}.`);
  return [
    h("div", { class: "body" }, sentence, strip(found)),
    eventTable(await withDecisions(events, decision, feature), decision, feature.of_payments),
  ];
}

export function timelinePanel(decision, rules, features) {
  const available = new Map(features.filter((feature) => feature.timeline).map((feature) => [feature.name, feature]));
  if (!available.size) return null;
  const decisive = rules.filter((rule) => !rule.shadow && rule.action === decision.decision);
  const names = [...new Set([...[...decisive, ...rules].flatMap((rule) => rule.features), ...available.keys()])].filter(
    (name) => available.has(name),
  );
  let chosen = names[0];
  const body = region(() => timeline(decision, available.get(chosen)));
  const onchange = (event) => {
    chosen = event.target.value;
    body.reload();
  };
  const picker = choice(
    "Feature",
    { onchange },
    names.map((name) => [name, name]),
    chosen,
  );
  return panel("Timeline", form(body.reload, picker), body);
}
