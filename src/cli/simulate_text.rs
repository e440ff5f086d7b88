//! The report of `cupo simulate`, for people.

use std::cmp::Reverse;
use std::path::Path;

use super::output::{counted, table};
use crate::clock::{SECOND, format_duration};
use crate::descriptor::Printable;
use crate::simulate::REORDERED_LINES;
use crate::simulate::report::{Change, Chart, Client, Period, Refusal, Report, RuleReport, timestamp};

const MOST_RULES: usize = 40;
const BAR_CELLS: u64 = 40;

pub(super) fn report(report: &Report, against: Option<&Path>) -> String {
    let mut parts = vec![summary(report)];
    if !report.rules.is_empty() {
        parts.push(rules(&report.rules));
    }
    if !report.clients.is_empty() {
        parts.push(format!("Clients hit hardest\n{}", clients(&report.clients)));
    }
    if report.counts.refused + report.counts.shadow_refused > 0 {
        parts.push(chart(&report.chart));
    }
    if let Some((comparison, path)) = report.against.as_ref().zip(against) {
        let path = Printable(path.as_os_str().as_encoded_bytes());
        parts.push(format!("Against {path}, which refuses {}", share(comparison.refused, report.counts.calls)));
        parts.push(change("Newly refused", &comparison.newly_refused));
        parts.push(change("Newly admitted", &comparison.newly_admitted));
    }
    parts.join("\n\n")
}

fn calls(count: u64) -> String {
    counted(count as usize, "call")
}

/// `12 (3.5%)`.
fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if part == 0 => "0".into(),
        ..0.1 => format!("{part} (<0.1%)"),
        percent => format!("{part} ({percent:.1}%)"),
    }
}

fn summary(Report { domain, counts, not_limited, .. }: &Report) -> String {
    let mut text = format!("{domain}: {}, {} refused", calls(counts.calls), share(counts.refused, counts.calls));
    for (count, what) in [(counts.shadow_refused, "more refused in shadow mode"), (*not_limited, "met no limit")] {
        if count > 0 {
            text += &format!(", {} {what}", share(count, counts.calls));
        }
    }
    text
}

fn rules(rules: &[RuleReport]) -> String {
    let refused = |rule: &RuleReport| rule.counts.refused + rule.counts.shadow_refused;
    let mut sorted: Vec<_> = rules.iter().collect();
    sorted.sort_by_key(|rule| Reverse((refused(rule), rule.counts.calls)));
    let rows = sorted.into_iter().take(MOST_RULES).map(|rule| {
        let lowest = |amount: Option<u64>| match amount {
            Some(amount) => amount.to_string(),
            None if rule.counts.calls == 0 => "-".into(),
            None => "raise burst".into(),
        };
        [
            rule_name(&rule.name, rule.shadow),
            format!("{}/{}", rule.limit, rule.window),
            rule.counts.calls.to_string(),
            share(refused(rule), rule.counts.calls),
            lowest(rule.lowest_limit.p99),
            lowest(rule.lowest_limit.p99_9),
            lowest(rule.lowest_limit.all),
        ]
    });
    let text = table(["RULE", "LIMIT", "CALLS", "REFUSED", "LIMIT FOR 99%", "FOR 99.9%", "FOR ALL"], rows);
    match rules.len().saturating_sub(MOST_RULES) {
        0 => text,
        more => format!("{text}\nand {more} more; --json lists all"),
    }
}

fn rule_name(name: &str, shadow: bool) -> String {
    format!("{name}{}", if shadow { " (shadow)" } else { "" })
}

fn clients(clients: &[Client]) -> String {
    let row = |client: &Client| {
        let calls = format!("{}{}", client.calls, if client.exact { "" } else { "+" });
        [calls, rule_name(&client.rule, client.shadow), client.line.to_string(), client.descriptor.clone()]
    };
    table(["CALLS", "RULE", "LINE", "CLIENT"], clients.iter().map(row))
}

fn change(title: &str, change: &Change) -> String {
    let heading = format!("{title}: {}", calls(change.calls));
    if change.clients.is_empty() { heading } else { format!("{heading}\n{}", clients(&change.clients)) }
}

fn chart(chart: &Chart) -> String {
    let most = chart.periods.iter().map(|period| period.counts.refused + period.counts.shadow_refused).max();
    let bar = |cell: &str, count: u64| cell.repeat((count * BAR_CELLS).div_ceil(most.unwrap_or(0).max(1)) as usize);
    let format = if chart.step_seconds < 60 { "%F %T" } else { "%F %R" };
    let row = |Period { start, counts }: &Period| {
        let shadow =
            if counts.shadow_refused > 0 { format!(" + {} shadow", counts.shadow_refused) } else { String::new() };
        [
            timestamp(*start).strftime(format).to_string(),
            counts.calls.to_string(),
            format!("{}{shadow}", counts.refused),
            bar("█", counts.refused) + &bar("░", counts.shadow_refused),
        ]
    };
    let rows = table(["FROM (UTC)", "CALLS", "REFUSED", ""], chart.periods.iter().map(row));
    format!("Refusals in each {}\n{rows}", format_duration(chart.step_seconds * SECOND))
}

pub(super) fn refusal(refusal: &Refusal<'_>) -> String {
    let wait = refusal.retry_after.map(|seconds| format!(", retry after {seconds}s")).unwrap_or_default();
    format!("line {}: {} {}{wait}", refusal.line, timestamp(refusal.time), rule_name(refusal.rule, refusal.shadow))
}

/// What the figures leave out.
pub(super) fn warnings(report: &Report) -> Vec<String> {
    let Report { unreadable, too_late, .. } = report;
    let mut warnings = Vec::new();
    if let Some((line, reason)) = unreadable.first_line.zip(unreadable.reason.as_ref()) {
        let lines = counted(unreadable.lines as usize, "unreadable line");
        warnings.push(format!("left out {lines}; the first is line {line}: {reason}"));
    }
    if report.counts.calls == 0 {
        warnings.push("the log is empty".into());
    }
    if let Some(line) = too_late.first_line {
        warnings.push(format!(
            "left out {} more than {REORDERED_LINES} lines out of order; the first is line {line}. Join rotated logs \
             oldest first, and merge those of several gateways by time",
            counted(too_late.lines as usize, "line"),
        ));
    }
    if report.chart.stray_calls > 0 {
        warnings.push(format!("the chart omits {} dated far from the rest", calls(report.chart.stray_calls)));
    }
    for header in report.missing_headers.iter().filter(|_| report.counts.calls > 0) {
        warnings.push(format!("no line has the header `{header}`, so the descriptors that name it were never built"));
    }
    if let Some(first) = report.not_simulated.first() {
        let others = match report.not_simulated.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        warnings
            .push(format!("a log cannot judge concurrency limits or balances, so `{first}`{others} refused nothing"));
    }
    warnings
}
