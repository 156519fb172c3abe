// The time zone in which times are shown and typed. It is the browser's until another is chosen.

import { h } from "./dom.js";

const STORED = "velocheck.zone";
const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
const zones = [...new Set([own, "UTC", ...Intl.supportedValuesOf("timeZone")])];

export const zone = zones.find((name) => name === localStorage.getItem(STORED)) ?? own;

const two = "2-digit";
const parts = new Intl.DateTimeFormat("en-US", {
  ...{ timeZone: zone, hourCycle: "h23", year: "numeric" },
  ...{ month: two, day: two, hour: two, minute: two, second: two },
});

/** What the zone's clocks showed at an instant, as in "2026-03-01T13:00:00". */
export function wallTime(instant) {
  const at = Object.fromEntries(parts.formatToParts(new Date(instant)).map(({ type, value }) => [type, value]));
  return `${at.year.padStart(4, "0")}-${at.month}-${at.day}T${at.hour}:${at.minute}:${at.second}`;
}

/** The instant at which the zone's clocks showed a time. The second pass finds the offset near a change of the clocks. */
export function instantOf(wall) {
  const asUtc = Date.parse(`${wall}Z`);
  const offsetAt = (ms) => Date.parse(`${wallTime(ms)}Z`) - ms;
  return new Date(asUtc - offsetAt(asUtc - offsetAt(asUtc))).toISOString();
}

const picker = document.getElementById("zone");
picker.append(...zones.map((name) => h("option", { selected: name === zone }, name)));
picker.addEventListener("change", () => {
  localStorage.setItem(STORED, picker.value);
  location.reload();
});
