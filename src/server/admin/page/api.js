// The admin service, as JSON. Its 64-bit numbers come as strings.

/**
 * @typedef {{total: string, perSecond: number, history: number[]}} Series
 * @typedef {{calls: Series, refused: Series, shadowRefused: Series}} Traffic
 * @typedef {{domain: string, rule: string, limit: string, shadow: boolean, traffic: Traffic}} Rule
 * @typedef {{domain: string, descriptor: string, rule: string, calls: string, estimated: boolean}} Client
 * @typedef {{domain: string, descriptor: string, unknownDomain: boolean, calls: string, lastSeen: string}} Unmatched
 * @typedef {{kind: string, fault: string, liveCounters: string, evictions: string}} Store
 * @typedef {{loadedAt?: string, limits: number, error: string}} Reload
 * @typedef {{
 *   version: string, time: string, startedAt: string, traffic: Traffic, rules: Rule[], heaviestClients: Client[],
 *   mostRefusedClients: Client[], mostShadowRefusedClients: Client[], unmatched: Unmatched[], store: Store,
 *   reload: Reload,
 * }} Status
 * @typedef {{
 *   rule: string, algorithm: string, window: string, limit: string, source: "FILE" | "PLAN" | "OVERRIDE", plan: string,
 *   overrideExpiresAt?: string, used: string, remaining: string, resetsIn?: string, over: boolean, shadow: boolean,
 * }} LimitUsage
 * @typedef {{
 *   domain: string, descriptor: string, match: "UNMATCHED" | "LIMITED" | "UNLIMITED" | "EXEMPT", limits: LimitUsage[],
 * }} Usage
 * @typedef {{
 *   Status: Status, Usage: Usage, Reset: Usage, SetOverride: {subject: string}, RemoveOverride: {subject: string},
 * }} Replies
 */

const TOKEN = "cupo-token";
const PATIENCE_MS = 10_000;

/** The server wants a token, or another one. */
export class Unauthenticated extends Error {}

/** @param {string | null} token */
export function keepToken(token) {
  if (token === null) {
    sessionStorage.removeItem(TOKEN);
  } else {
    sessionStorage.setItem(TOKEN, token);
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/**
 * @template {keyof Replies} Method
 * @param {Method} method
 * @param {Record<string, string | undefined>} request
 * @returns {Promise<Replies[Method]>}
 */
export async function call(method, request = {}) {
  const headers = new Headers({ "content-type": "application/json", "cupo-actor": "the status page" });
  try {
    if (hasToken()) headers.set("authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  } catch {
    throw new Unauthenticated("a token cannot hold such characters");
  }
  // Relative, so that the page also works under a proxy's prefix.
  const response = await fetch(`cupo.v1.Admin/${method}`, {
    method: "POST",
    headers,
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.ok) return response.json();
  const { message } = await response.json().catch(() => ({ message: `the answer was HTTP ${response.status}` }));
  throw response.status === 401 ? new Unauthenticated(message) : new Error(message);
}

/** @param {unknown} error */
export function cause(error) {
  return error instanceof Error ? error.message : String(error);
}
