// Verdicts: marking a payment as fraud or fine, and taking that back. None overwrites another unknowingly.

import { get, post } from "./api.js";
import { paymentLink } from "./columns.js";
import { h } from "./dom.js";
import { dateTime, visible } from "./format.js";
import { button, datum } from "./parts.js";
import { hasArchive, refreshStatus } from "./status.js";

const labelIn = ({ facts }) => (facts.fraud == null ? "none" : facts.fraud ? "fraud" : "fine");
const reread = async ({ id, timestamp }) => (await get("explanation", { id, at: timestamp })).decision;

/** The verdicts that have not been undone, oldest first. */
export function standing({ reports }) {
  const verdicts = [];
  for (const report of reports?.filter(({ facts }) => "fraud" in facts) ?? []) {
    if (report.undo) verdicts.pop();
    else verdicts.push(report);
  }
  return verdicts;
}

export const author = ({ by }) => (by ? datum(by) : "someone");

function theirs(payment) {
  const last = payment.reports?.findLast(({ facts }) => "fraud" in facts);
  const what = payment.label
    ? [" marked ", paymentLink(payment), ` as ${payment.label}`]
    : [" took back the verdict on ", paymentLink(payment)];
  const when = last ? [` at ${dateTime(last.at)}`, last.note && [": ", datum(last.note)]] : " meanwhile";
  return ["Nothing was changed: ", author(last ?? {}), what, when, "."];
}

/** Each method resolves to what an outcome line shows. `done` runs whenever the payment has been seen to change. */
export class Verdicts {
  constructor(done) {
    this.done = () => Promise.resolve(done()).then(refreshStatus);
  }

  async mark(payment, label, note) {
    // With no archive, an undo cannot find out later that somebody else had given the same verdict.
    const known = hasArchive() ? payment : await reread(payment);
    const conflict = await this.#send(payment, { fraud: label === "fraud", label_note: note });
    if (conflict) {
      const keep = async () => ({ text: "Their verdict stands." });
      const anyway = () => this.mark(conflict, label, note);
      return {
        text: theirs(conflict),
        warns: true,
        buttons: [
          ["Keep theirs", keep],
          [`Mark as ${label} anyway`, anyway],
        ],
      };
    }
    const undo = () => this.undo({ ...payment, label }, known.label);
    return { text: ["Marked ", paymentLink(payment), ` as ${label}.`], buttons: [["Undo", undo]] };
  }

  /** `before` is the label to go back to, if the archive cannot say. */
  async undo(payment, before) {
    const verdicts = standing(await reread(payment));
    const label = verdicts.length ? labelIn(verdicts.at(-2) ?? { facts: {} }) : (before ?? "none");
    const conflict = await this.#send(payment, { undo_to: label });
    if (conflict) return { text: theirs(conflict), warns: true };
    return {
      text: ["Undone. ", paymentLink(payment), label === "none" ? " has no label." : ` is marked as ${label}.`],
    };
  }

  /** Resolves to the payment as it is now, if its label was not the one that this page knew of. */
  async #send(payment, report) {
    try {
      await post("feedback", {
        id: payment.id,
        payment_time: payment.timestamp,
        if_label: payment.label ?? "none",
        ...report,
      });
    } catch (error) {
      if (error.field !== "if_label") throw error;
      return (await Promise.all([reread(payment), this.done()]))[0];
    }
    await this.done();
    return null;
  }
}

/** `outcome` is the page's outcome line, and `note` the input that holds the verdict's note. */
export function verdictButtons(payment, verdicts, outcome, note) {
  const mark = (label, text) => {
    const action = async () => {
      const result = await verdicts.mark(payment, label, note?.value.trim());
      if (note) note.value = "";
      return result;
    };
    const attributes = {
      class: label === "fraud" && "danger",
      "aria-label": `Mark ${visible(payment.id)} as ${label}`,
    };
    return button(text, () => outcome.of(action), attributes);
  };
  return h("span", { class: "buttons" }, mark("fraud", "Fraud"), mark("fine", "Fine"));
}

export function undoButton(payment, verdicts, outcome) {
  const attributes = { "aria-label": `Undo the verdict on ${visible(payment.id)}` };
  return (
    payment.label &&
    button(hasArchive() ? "Undo" : "Remove label", () => outcome.of(() => verdicts.undo(payment)), attributes)
  );
}
