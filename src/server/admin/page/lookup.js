// Looks a client up, resets it and overrides its limits.

/** @import { LimitUsage, Usage } from "./api.js" */

import { call, cause } from "./api.js";
import { cell, element, find, numberCell, setRows, setText } from "./dom.js";
import { exact, span } from "./format.js";

const MASK = /•[0-9a-f]{8}/;
const WITHOUT_LIMITS = {
  UNMATCHED: "meets no limit; cupo explain shows why",
  UNLIMITED: "is unlimited",
  EXEMPT: "is exempt",
};

const domain = find("domain", HTMLInputElement);
const descriptor = find("descriptor", HTMLInputElement);
const rule = find("rule", HTMLSelectElement);
const subject = find("subject", HTMLInputElement);
const client = find("client", HTMLElement);

/** Whom the table shows. Changes apply to this client, whatever has been typed above it since. */
let shown = { domain: "", descriptor: "" };
/** Counts requests, so that a slow answer cannot replace a later one. */
let latest = 0;

/** @param {LimitUsage} usage */
function source({ source, plan, overrideExpiresAt }) {
  if (source !== "OVERRIDE") return source === "PLAN" ? `plan ${plan}` : "rule file";
  return overrideExpiresAt ? `override until ${new Date(overrideExpiresAt).toLocaleString()}` : "override";
}

/** @param {LimitUsage} usage */
function usageRow(usage) {
  const cells = [
    cell(usage.rule, usage.shadow ? element("span", "tag shadow", "shadow") : ""),
    cell(`${exact(usage.limit)}${usage.window && ` per ${usage.window}`} `, element("span", "muted", usage.algorithm)),
    cell(source(usage)),
    numberCell(exact(usage.used)),
    numberCell(exact(usage.remaining)),
    numberCell(usage.resetsIn ? span(parseFloat(usage.resetsIn)) : "never"),
    usage.over ? element("td", "refused", "over the limit") : cell("within the limit"),
  ];
  return { key: [usage.rule, usage.algorithm, usage.window], cells };
}

/** @param {Usage} usage */
function showUsage(usage) {
  client.hidden = usage.match !== "LIMITED";
  setRows("usage", usage.limits.map(usageRow));
  const chosen = rule.value;
  rule.replaceChildren(...usage.limits.map((limit) => new Option(limit.rule, limit.rule, false, limit.rule === chosen)));
  find("remove", HTMLElement).hidden = !usage.limits.some((limit) => limit.source === "OVERRIDE");
}

/**
 * @param {string} text
 * @param {boolean} failed
 */
function say(text, failed = false) {
  setText("outcome", text).className = failed ? "refused" : "";
}

async function lookUp() {
  const [turn, asked] = [++latest, { domain: domain.value.trim(), descriptor: descriptor.value.trim() }];
  client.hidden = true;
  const masked = MASK.exec(descriptor.value);
  if (masked) {
    descriptor.focus();
    descriptor.setSelectionRange(masked.index, masked.index + masked[0].length);
    return say("That value is masked, and the server has not kept it. Type the real one in its place.");
  }
  try {
    const usage = await call("Usage", asked);
    if (turn !== latest) return;
    shown = asked;
    subject.value = usage.descriptor;
    showUsage(usage);
    say(usage.match === "LIMITED" ? `Limits of ${usage.descriptor}` : `${usage.descriptor} ${WITHOUT_LIMITS[usage.match]}.`);
    if (!client.hidden) client.scrollIntoView({ block: "nearest" });
  } catch (error) {
    if (turn === latest) say(cause(error), true);
  }
}

/** @param {() => Promise<string>} write Gives what to tell the operator. */
async function change(write) {
  const turn = ++latest;
  try {
    const done = await write();
    const usage = await call("Usage", shown);
    if (turn !== latest) return;
    showUsage(usage);
    say(done);
  } catch (error) {
    say(cause(error), true);
  }
}

const overridden = () => ({ domain: shown.domain, rule: rule.value, subject: subject.value.trim() });

export function listen() {
  find("lookup", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    void lookUp();
  });
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLElement) || target.dataset.domain === undefined) return;
    [domain.value, descriptor.value] = [target.dataset.domain, target.textContent];
    descriptor.focus();
    void lookUp();
  });
  find("override", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    const [limit, ttl] = [find("limit", HTMLInputElement).value, find("ttl", HTMLSelectElement).value || undefined];
    void change(async () => `Override set for ${(await call("SetOverride", { ...overridden(), limit, ttl })).subject}.`);
  });
  find("remove", HTMLElement).addEventListener("click", () => {
    void change(async () => `Override removed from ${(await call("RemoveOverride", overridden())).subject}.`);
  });
  find("reset", HTMLElement).addEventListener("click", () => {
    if (!confirm(`Reset every counter of ${shown.descriptor}? Bought credit stays.`)) return;
    void change(async () => `Counters reset for ${(await call("Reset", shown)).descriptor}.`);
  });
}
