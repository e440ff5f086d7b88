// Charts of the last minute.

/** @import { Traffic } from "./api.js" */

const WIDTH = 59;
const HEIGHT = 100;

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** @param {Traffic} traffic */
export const peak = (traffic) => Math.max(0, ...traffic.calls.history);

/**
 * A round number at or above the value, whose half is round too.
 * @param {number} value
 */
export function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {Traffic} traffic
 * @param {number} top The value at the top edge.
 * @param {number[]} grid Where lines are drawn across, in percent from the top.
 */
export function chart(traffic, top, grid) {
  const label = `The last minute: at most ${peak(traffic)} calls in a second`;
  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label });
  svg.append(shape("path", { d: grid.map((y) => `M0 ${y}H${WIDTH}`).join("") }));
  const lines = { calls: traffic.calls, shadow: traffic.shadowRefused, refused: traffic.refused };
  for (const [name, { history }] of Object.entries(lines)) {
    if (history.length === 0) continue;
    const points = history.map((count, second) => `${second},${(HEIGHT * (1 - count / top)).toFixed(1)}`).join(" ");
    svg.append(shape("polygon", { class: name, points: `0,${HEIGHT} ${points} ${WIDTH},${HEIGHT}` }));
    svg.append(shape("polyline", { class: name, points }));
  }
  return svg;
}
