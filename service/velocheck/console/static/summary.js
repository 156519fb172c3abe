// Totals of the payments that match a search, and the chart of them over time.

import { decisionBars, legend, timeAxis } from "./charts.js";
import { h } from "./dom.js";
import { count, counted } from "./format.js";
import { address } from "./parts.js";

export const DECISIONS = ["block", "challenge", "review", "allow"];

export const totalOf = ({ total, complete }, noun, plural) =>
  complete ? counted(total, noun, plural) : `${count(total)} or more ${plural ?? `${noun}s`}`;

/** Each bar narrows the page's search to its own stretch of time. */
export function overTime({ bars, step_seconds }, page, state) {
  const narrowed = (from, to, decision) =>
    address(page, { ...state, after: null, from, to, ...(decision && { decision }) });
  return h(
    "div",
    { class: "body" },
    legend(DECISIONS.toReversed().map((kind) => [kind, kind])),
    decisionBars("Payments over time", bars, step_seconds, DECISIONS, "medium", narrowed),
    timeAxis(bars),
  );
}
