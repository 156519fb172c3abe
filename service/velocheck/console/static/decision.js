// One decision: why it was made, and what it was made from.

import { get } from "./api.js";
import { searchLink } from "./columns.js";
import { fill, h } from "./dom.js";
import { feedbackButtons } from "./feedback.js";
import { dateTime, instant, money, visible } from "./format.js";
import { region } from "./live.js";
import { badge, datum, empty, link, muted, outcomeLine, pairs, panel } from "./parts.js";
import { effect } from "./rules.js";
import { timelinePanel } from "./timeline.js";

const WARNINGS = {
  late: "This transaction came late, so its features were read from the history that was still kept.",
  overflow: "A value in this transaction was too large to be stored in a feature.",
};

const shown = (value) => (value == null ? muted("null") : datum(value));

const spelt = (values) => Object.entries(values).map(([name, value]) => [muted(name), " ", datum(value), " "]);

function firedRule(rule, features) {
  const source = (name) => {
    const { value, definition } = features.find((feature) => feature.name === name);
    return h("li", null, h("code", null, name, " = ", h("b", null, shown(value))), " ", muted(definition));
  };
  const rows = [
    ["Condition", h("code", null, rule.when)],
    ["With values", h("code", { class: "filled" }, rule.filled)],
    !rule.shadow && rule.features.length > 0 && ["From", h("ul", null, rule.features.map(source))],
  ];
  return h(
    "article",
    { class: "fired" },
    h("header", null, h("h3", null, searchLink("rule", rule.id)), effect(rule), rule.shadow && badge("shadow")),
    (rule.reason ?? rule.description) && h("p", null, h("bdi", null, visible(rule.reason ?? rule.description))),
    pairs(rows.filter(Boolean)),
  );
}

function transactionPanel({ transaction }) {
  const value = (name, content) => {
    if (Array.isArray(content)) return content.length ? h("ul", null, content.map(item)) : muted("no items");
    return name === "card_id" || name === "merchant_id" ? searchLink(name, content) : datum(content);
  };
  const item = (fields) => h("li", null, spelt(fields));
  return panel(
    "Transaction",
    null,
    pairs(Object.entries(transaction).map(([name, content]) => [name, value(name, content)])),
  );
}

function report({ at, by, facts, rules }) {
  const fired = rules?.length > 0 && `, fired ${rules.join(", ")}`;
  return h("li", null, spelt(facts), muted(dateTime(at), by && [" by ", datum(by)], fired));
}

function lookupsPanel(lookups) {
  const rows = Object.entries(lookups).map(([text, value]) => [visible(text), shown(value)]);
  return rows.length > 0 && panel("Tables and lists", "as they were read", pairs(rows));
}

function factsPanel(decision) {
  const outcome = outcomeLine();
  const facts = h("div");
  const show = ({ facts: values, reports }) =>
    fill(
      facts,
      pairs([
        ...Object.keys(values)
          .filter((name) => name !== "decision")
          .map((name) => [name, datum(values[name])]),
        ...(reports ? [["reports", reports.length ? h("ul", null, reports.map(report)) : muted("none yet")]] : []),
      ]),
    );
  const reread = async () => show((await get("explanation", { id: decision.id })).decision);
  show(decision);
  const buttons = h("div", { class: "foot" }, muted("Mark as"), feedbackButtons(decision, outcome, reread));
  return panel("Feedback", null, facts, buttons, outcome);
}

function featuresPanel(features) {
  const row = ({ name, value, definition }) => [h("span", { title: definition }, name), shown(value)];
  return h("div", { class: "features" }, panel("Features", "as they were read", pairs(features.map(row))));
}

function explained({ decision, summary, rules, features, lookups }) {
  const title = h(
    "h1",
    null,
    badge(decision.decision),
    money(decision.transaction),
    h("span", { class: "muted" }, datum(decision.id)),
  );
  const facts = muted(`${instant(decision.timestamp)} UTC · score ${decision.score} · rule set ${decision.ruleset}`);
  const why = panel(
    "Why",
    null,
    h("p", { class: "summary" }, summary),
    rules.map((rule) => firedRule(rule, features)),
  );
  return h(
    "div",
    { class: "stack" },
    h("div", { class: "heading" }, title, facts),
    decision.warnings.map((warning) => h("div", { class: "notice warn" }, WARNINGS[warning] ?? warning)),
    h(
      "div",
      { class: "columns aside" },
      h("div", { class: "stack" }, why, timelinePanel(decision, rules, features)),
      h(
        "div",
        { class: "stack" },
        transactionPanel(decision),
        factsPanel(decision),
        lookupsPanel(lookups),
        featuresPanel(features),
      ),
    ),
  );
}

export function decisionPage({ id }) {
  return region(async () => {
    try {
      return explained(await get("explanation", { id }));
    } catch (error) {
      if (error.status !== 404) throw error;
      const hint = [
        datum(id),
        " was never scored, or is no longer kept. ",
        link("decisions", {}, "Back to decisions"),
      ];
      return h("section", { class: "panel" }, empty("No decision with this id is remembered.", hint));
    }
  });
}
