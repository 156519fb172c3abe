// The most frequent values of an approx_frequency feature.

import { get } from "./api.js";
import { valueOf } from "./columns.js";
import { h } from "./dom.js";
import { count, duration } from "./format.js";
import { region } from "./live.js";
import { choice, empty, field, form, meter, muted, panel, table } from "./parts.js";
import { SPANS } from "./span.js";
import { onNewRules, status } from "./status.js";

const MOST = 7;

async function ranking({ feature, of, by }, key) {
  if (by.some((name) => !key[name]))
    return empty(`This feature is kept for each ${by.join(" and ")}.`, "Give one above.");
  const { top } = await get(`top/${encodeURIComponent(feature)}`, { ...key, limit: MOST });
  if (!top.length) return empty("Nothing in this feature's window yet.");
  return table(
    [
      { title: of, cell: ({ value }) => valueOf(of, value) },
      { title: "", width: "30%", cell: (row) => meter(row.count, top[0].count) },
      { title: "Events", width: "6rem", right: true, cell: (row) => count(row.count) },
    ],
    top,
  );
}

export function heavyHitters(span, signal) {
  const misfit = ({ window_ms }) => Math.abs(Math.log((window_ms ?? 1) / SPANS[span].ms));
  let chosen = null;
  let polling = new AbortController();

  const body = region(async () => {
    const features = status().heavy_hitters.toSorted((a, b) => a.by.length - b.by.length || misfit(a) - misfit(b));
    polling.abort();
    polling = new AbortController();
    if (!features.length) {
      const example = h("code", null, "{agg: approx_frequency, of: merchant_id, by: [], window: 1h}");
      return empty("No feature counts frequent values.", "Add one to a rule file: ", example);
    }
    const current = features.find(({ feature }) => feature === chosen) ?? features[0];
    let key = {};
    const ranks = region(() => ranking(current, key), {
      signal: AbortSignal.any([signal, polling.signal]),
      everyMs: 10_000,
    });
    const onchange = (event) => {
      chosen = event.target.value;
      body.reload();
    };
    const submit = (values) => {
      key = values;
      ranks.reload();
    };
    const picker = choice(
      "Feature",
      { onchange },
      features.map(({ feature }) => [feature, feature]),
      current.feature,
    );
    const keyFields = current.by.map((name) => field(name, { name, required: true }));
    const own = current.window_ms ? `the last ${duration(current.window_ms)}` : "its own window";
    const note = current.window_ms !== SPANS[span].ms && muted(`It counts ${own}, whatever the span.`);
    return [form(submit, picker, keyFields, keyFields.length > 0 && h("button", null, "Show"), note), ranks];
  });
  onNewRules(signal, body.reload);
  return panel("Heavy hitters", "estimates, never too low", body);
}
