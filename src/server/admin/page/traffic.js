// Shows a status reply.

/** @import { Client, Rule, Series, Status, Unmatched } from "./api.js" */

import { ceiling, chart, peak } from "./chart.js";
import { cell, element, find, numberCell, setRows, setText } from "./dom.js";
import { between, counted, exact, short } from "./format.js";

const MOST_CLIENTS = 8;

/** @param {Status} status */
export function show(status) {
  showState(status);
  const { traffic, rules, reload } = status;
  showTotal("calls", traffic.calls);
  showTotal("refused", traffic.refused);
  showTotal("shadow", traffic.shadowRefused);
  const top = ceiling(peak(traffic));
  find("chart", HTMLElement).replaceChildren(chart(traffic, top, [0, 50, 100]));
  find("scale", HTMLElement).replaceChildren(...[top, top / 2, 0].map((mark) => element("span", "", `${short(mark)}/s`)));

  setText("rules-note", reload.limits > rules.length ? `${rules.length} shown, the busiest first` : "the busiest first");
  setRows("rules", rules.map(ruleRow));
  showClients("heaviest", "calls", status.heaviestClients);
  showClients("most-refused", "refused", status.mostRefusedClients);
  showClients("most-shadow", "shadow", status.mostShadowRefusedClients);
  setRows("unmatched", status.unmatched.map((row) => unmatchedRow(row, status.time)));

  const domains = [...new Set(rules.map((rule) => rule.domain))].sort();
  const list = find("domains", HTMLDataListElement);
  if (String([...list.options].map((option) => option.value)) !== String(domains)) {
    list.replaceChildren(...domains.map((domain) => new Option("", domain)));
  }
}

/** @param {Status} status */
function showState({ version, time, startedAt, store, reload }) {
  setText("about", `${version} · up ${between(startedAt, time)}`);
  const evicted = store.evictions === "0" ? "" : `, ${exact(store.evictions)} evicted`;
  const health = `${store.fault ? "failing" : "healthy"}, ${counted(store.liveCounters, "counter")}${evicted}`;
  setText("store", `Store (${store.kind}): ${health}`).classList.toggle("refused", store.fault !== "");
  setText("store-fault", store.fault && `The store is failing: ${store.fault}`);
  const loaded = reload.loadedAt && `${counted(reload.limits, "limit")}, loaded ${between(reload.loadedAt, time)} ago`;
  setText("reload", `Rules: ${loaded ?? "none yet"}`).classList.toggle("refused", reload.error !== "" || !loaded);
  setText("reload-error", reload.error && `Newer rules were refused, and are not in force: ${reload.error}`);
}

/**
 * @param {string} id
 * @param {Series} series
 */
function showTotal(id, series) {
  find(id, HTMLElement).replaceChildren(element("b", "", short(series.perSecond)), ` /s · ${short(series.total)} in all`);
}

/**
 * @param {number | string} number
 * @param {string} className Its colour, unless it is 0.
 */
function figure(number, className = "") {
  return element("td", `number ${Number(number) === 0 ? "muted" : className}`, short(number));
}

/** @param {Rule} rule */
function ruleRow({ domain, rule, limit, shadow, traffic }) {
  const cells = [
    cell(rule, shadow ? element("span", "tag shadow", "shadow") : ""),
    element("td", "muted", domain),
    cell(limit),
    cell(chart(traffic, Math.max(peak(traffic), 1), [100])),
    figure(traffic.calls.perSecond),
    figure(traffic.refused.perSecond, "refused"),
    figure(traffic.shadowRefused.perSecond, "shadow"),
    figure(traffic.calls.total),
    figure(traffic.refused.total),
  ];
  return { key: [domain, rule], cells };
}

/**
 * @param {string} id
 * @param {string} className
 * @param {Client[]} clients
 */
function showClients(id, className, clients) {
  const most = Number(clients[0]?.calls);
  const rows = clients.slice(0, MOST_CLIENTS).map(({ domain, descriptor, rule, calls, estimated }) => {
    const button = element("button", "descriptor", descriptor);
    button.dataset.domain = domain;
    button.title = "Look this client up";
    const bar = element("div", `bar ${className}`);
    bar.style.setProperty("--share", `${Math.round((100 * Number(calls)) / most)}%`);
    const name = cell(descriptor ? button : "The whole call", element("small", "", rule ? `${domain} · ${rule}` : domain));
    return { key: [domain, descriptor, rule], cells: [name, numberCell(estimated ? `~${short(calls)}` : exact(calls), bar)] };
  });
  setRows(id, rows);
}

/**
 * @param {Unmatched} row
 * @param {string} now
 */
function unmatchedRow({ domain, descriptor, unknownDomain, calls, lastSeen }, now) {
  const cells = [
    element("td", "descriptor", descriptor),
    cell(domain, unknownDomain ? element("span", "tag refused", "unknown domain") : ""),
    numberCell(exact(calls)),
    numberCell(`${between(lastSeen, now)} ago`),
  ];
  return { key: [domain, descriptor], cells };
}
