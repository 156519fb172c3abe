// The queue of `review` decisions that nobody has marked yet.

import { COLUMNS } from "./columns.js";
import { h } from "./dom.js";
import { feedbackButtons } from "./feedback.js";
import { count, visible } from "./format.js";
import { region } from "./live.js";
import { Pager } from "./paging.js";
import { empty, heading, muted, outcomeLine, table } from "./parts.js";
import { status } from "./status.js";

const ROWS = 25;

const reasons = ({ rules }) => rules.map(({ id, reason }) => h("div", { title: visible(id) }, visible(reason ?? id)));

export function reviewsPage(_query, signal) {
  const pager = new Pager("reviews", {}, "decisions", ROWS);
  const outcome = outcomeLine();
  const note = muted();
  const { time, id, amount, card, merchant, score } = COLUMNS;
  const why = { title: "Why", wrap: true, cell: reasons };
  const mark = {
    title: "Mark as",
    width: "10.5rem",
    right: true,
    cell: (row) => feedbackButtons(row, outcome, queue.reload),
  };

  const draw = async () => {
    const rows = await pager.read();
    const { review_cap, archive_lag_ms } = await status();
    const cap = archive_lag_ms == null ? ` Beyond ${count(review_cap)} open reviews, the oldest are dropped.` : "";
    note.textContent = `Oldest first.${cap}`;
    const nothing = empty("Nothing to review.", "A review decision waits here until it is marked as fraud or fine.");
    const found = rows.length ? table([time, id, amount, card, merchant, score, why, mark], rows) : nothing;
    return [found, pager.buttons("Older", "Newer", () => queue.reload())];
  };
  // Rows must not move under someone who is about to mark one.
  const held = () => queue.querySelector("table:hover, table:focus-within");
  const queue = region(draw, { signal, everyMs: 5000, held });
  outcome.className = "toast";
  return [heading("Reviews", note), h("section", { class: "panel" }, queue), outcome];
}
