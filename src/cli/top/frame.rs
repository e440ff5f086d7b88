//! Lays a status out as lines of text.

use prost_types::Timestamp;

use super::chart::{bars, short};
use crate::cli::output::{counted, span, table};
use crate::descriptor::Printable;
use crate::net::Address;
use crate::proto::cupo::StatusResponse;
use crate::proto::cupo::status_response::{Client, Rule, Series, Traffic};

const SECONDS: usize = 60;

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub columns: usize,
    pub rows: usize,
}

impl Size {
    pub const UNBOUNDED: Self = Self { columns: usize::MAX, rows: usize::MAX };
}

#[derive(Clone, Copy)]
pub(super) enum Style {
    Plain,
    Heading,
    Faint,
    Calls,
    Alarm,
    Shadow,
}

pub(super) struct Line {
    /// It cannot drive the terminal, whatever the server sent.
    pub text: String,
    pub style: Style,
}

impl Line {
    fn new(style: Style, text: impl AsRef<str>) -> Self {
        Self { text: Printable(text.as_ref().trim_end().as_bytes()).to_string(), style }
    }

    pub fn alarm(text: impl AsRef<str>) -> Self {
        Self::new(Style::Alarm, text)
    }

    pub fn faint(text: impl AsRef<str>) -> Self {
        Self::new(Style::Faint, text)
    }
}

pub(super) fn draw(status: &StatusResponse, address: &Address, size: Size) -> Vec<Line> {
    let mut lines = state(status, address);
    lines.push(Line::faint(""));
    lines.extend(charts(status, size));
    let mut tables = [
        rules(&status.rules, size),
        clients("HEAVIEST IN THE LAST MINUTE", "", &status.heaviest_clients, size),
        clients("MOST REFUSED", "BY", &status.most_refused_clients, size),
        clients("WOULD BE REFUSED (SHADOW)", "BY", &status.most_shadow_refused_clients, size),
        unmatched(status, size),
    ];
    // A table takes a blank line, a heading and its rows. The longest gives way until all fit, but rules count half.
    let height = |table: &Vec<Line>| if table.len() > 1 { table.len() + 1 } else { 0 };
    while lines.len() + tables.iter().map(height).sum::<usize>() > size.rows {
        let shown = tables.iter_mut().enumerate().filter(|(_, table)| height(table) > 0);
        // A table's last row goes only when no other has a second.
        let weight = |(position, table): &(usize, &mut Vec<Line>)| (table.len() - 2) * (1 + usize::from(*position > 0));
        let Some((_, longest)) = shown.max_by_key(weight) else { break };
        longest.pop();
    }
    for table in tables.into_iter().filter(|table| height(table) > 0) {
        lines.push(Line::faint(""));
        lines.extend(table);
    }
    lines.truncate(size.rows);
    lines
}

fn since(status: &StatusResponse, then: Option<Timestamp>) -> String {
    let seconds = status.time.unwrap_or_default().seconds.saturating_sub(then.unwrap_or_default().seconds).max(0);
    span(prost_types::Duration { seconds, nanos: 0 })
}

fn state(status: &StatusResponse, address: &Address) -> Vec<Line> {
    let (store, reload) = (status.store.clone().unwrap_or_default(), status.reload.clone().unwrap_or_default());
    let title = format!("cupo {} at {address}, up {}", status.version, since(status, status.started_at));
    let counters = format!("{}, {} evicted", counted(store.live_counters as usize, "live counter"), store.evictions);
    let (limits, domains) = (counted(reload.limits as usize, "limit"), counted(reload.domains as usize, "domain"));
    let mut lines = vec![
        Line::new(Style::Heading, title),
        match store.fault.as_str() {
            "" => Line::new(Style::Plain, format!("store  {}, healthy, {counters}", store.kind)),
            fault => Line::alarm(format!("store  {}, FAILING: {fault}; {counters}", store.kind)),
        },
        match reload.loaded_at {
            None => Line::alarm("rules  none yet"),
            at => Line::new(Style::Plain, format!("rules  {limits} in {domains}, loaded {} ago", since(status, at))),
        },
    ];
    if !reload.error.is_empty() {
        lines.push(Line::alarm(format!("       REFUSED {} ago: {}", since(status, reload.refused_at), reload.error)));
    }
    lines
}

/// Calls, refusals and shadow refusals.
fn series(traffic: &Option<Traffic>) -> [Series; 3] {
    let Traffic { calls, refused, shadow_refused } = traffic.clone().unwrap_or_default();
    [calls, refused, shadow_refused].map(Option::unwrap_or_default)
}

fn peak(series: &Series, seconds: usize) -> u32 {
    series.history.iter().rev().take(seconds).copied().max().unwrap_or(0)
}

fn charts(status: &StatusResponse, size: Size) -> Vec<Line> {
    let width = size.columns.saturating_sub(48).clamp(10, SECONDS);
    let heights = if size.rows >= 36 { [4, 2, 1] } else { [1; 3] };
    let kinds = [("calls", Style::Calls), ("refused", Style::Alarm), ("shadow", Style::Shadow)];
    let mut lines = Vec::new();
    for (((name, style), series), height) in kinds.into_iter().zip(series(&status.traffic)).zip(heights) {
        let top = peak(&series, width);
        for (row, bars) in bars(&series.history, top, width, height).into_iter().enumerate() {
            let (mut left, mut right) = (String::new(), String::new());
            if row == 0 {
                left = format!("{name:7}{:>7}/s", short(series.per_second));
                right = format!("peak {}/s, {} in all", short(top.into()), short(series.total as f64));
            }
            lines.push(Line::new(style, format!("{left:16} │{bars}│ {right}")));
        }
    }
    lines
}

fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some(_) => text.chars().take(most.saturating_sub(1)).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

fn section<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<Line> {
    let styles = std::iter::once(Style::Heading).chain(std::iter::repeat(Style::Plain));
    styles.zip(table(head, rows).lines()).map(|(style, text)| Line::new(style, text)).collect()
}

fn rules(rules: &[Rule], size: Size) -> Vec<Line> {
    let width = (size.columns.saturating_sub(100) / 2).clamp(8, 20);
    let rows = rules.iter().map(|rule| {
        let [calls, refused, shadow] = series(&rule.traffic);
        // On the scale of the calls, so that the share refused shows.
        let chart = |series: &Series| bars(&series.history, peak(&calls, width), width, 1).concat();
        let refusals = if refused.history.is_empty() { &shadow } else { &refused };
        [
            clip(&rule.rule, size.columns / 4),
            clip(&rule.domain, size.columns / 8),
            short(calls.per_second),
            chart(&calls),
            short(refused.per_second),
            if size.columns < 100 { String::new() } else { chart(refusals) },
            short(shadow.per_second),
            format!("{}{}", rule.limit, if rule.shadow { " (shadow)" } else { "" }),
            short(calls.total as f64),
            short(refused.total as f64),
        ]
    });
    section(["RULE", "DOMAIN", "CALLS/S", "", "REFUSED/S", "", "SHADOW/S", "LIMIT", "CALLS", "REFUSED"], rows)
}

fn clients(title: &str, cause: &str, clients: &[Client], size: Size) -> Vec<Line> {
    let rows = clients.iter().map(|client| {
        let calls = format!("{}{}", if client.estimated { "~" } else { "" }, short(client.calls as f64));
        [clip(&client.descriptor, size.columns / 2), clip(&client.domain, size.columns / 8), calls, client.rule.clone()]
    });
    section([title, "DOMAIN", "CALLS", cause], rows)
}

fn unmatched(status: &StatusResponse, size: Size) -> Vec<Line> {
    let rows = status.unmatched.iter().map(|row| {
        let domain = clip(&row.domain, size.columns / 8) + if row.unknown_domain { " (unknown)" } else { "" };
        let seen = format!("{} ago", since(status, row.last_seen));
        [clip(&row.descriptor, size.columns / 2), domain, short(row.calls as f64), seen]
    });
    section(["MATCHED NO RULE", "DOMAIN", "CALLS", "LAST SEEN"], rows)
}
