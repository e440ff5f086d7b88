// Numbers and times for people.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * Such as `0.4`, `128` or `12.3K`.
 * @param {number | string} number
 */
export const short = (number) => compact.format(Number(number));

/**
 * With every digit, which a 64-bit number would lose as a Number.
 * @param {number | string} number
 */
export const exact = (number) => BigInt(number).toLocaleString("en");

/**
 * @param {number | string} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${exact(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function span(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 120) return `${whole} s`;
  if (whole < 7200) return `${Math.floor(whole / 60)} min`;
  return whole < 172_800 ? `${Math.floor(whole / 3600)} h` : `${Math.floor(whole / 86_400)} days`;
}

/**
 * @param {string} from
 * @param {string} to
 */
export const between = (from, to) => span((Date.parse(to) - Date.parse(from)) / 1000);
