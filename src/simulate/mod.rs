//! Replays an access log through the decision path, on the log's own clock.
//!
//! Each line becomes a call, `order` sorts the calls by time, `replay` decides them, and `tally` counts what came of it.

mod clients;
mod history;
mod lowest;
mod order;
mod replay;
pub mod report;
mod tally;
#[cfg(test)]
mod tests;

use std::io;

use order::Queue;
pub use order::REORDERED_LINES;
pub use replay::{DomainError, Replay};
use report::{Refusal, Report, Skipped};
use tally::{Differences, Tally};

use crate::access_log::AccessLog;
use crate::clock::Millis;
use crate::decision::Decision;
use crate::descriptor::Printable;
use crate::rules::Request;
use crate::store::Secret;

pub struct Simulation<'a> {
    pub rules: Replay,
    /// Other rules to compare with.
    pub against: Option<Replay>,
    /// How many clients each list names.
    pub most_clients: usize,
    /// Is told of each refused call, in the order of time.
    pub on_refusal: Option<&'a mut OnRefusal<'a>>,
}

pub type OnRefusal<'a> = dyn FnMut(Refusal<'_>) -> io::Result<()> + 'a;

impl Simulation<'_> {
    /// A log that breaks off is replayed as far as it goes, and the report says so.
    pub fn run(self, mut log: AccessLog<'_>) -> io::Result<Report> {
        let Self { rules, against, most_clients, mut on_refusal } = self;
        let secret = Secret::generate();
        let (mut tally, mut differences) = (Tally::new(rules.domain(), secret), Differences::new(secret));
        let mut decide = |time, line, packed: &[u8]| {
            rules.decide(time, packed, |decision, rest| {
                tally.add(line, time, decision)?;
                if let Some(against) = &against {
                    against.decide(time, rest, |other, _| differences.add(line, decision, other));
                }
                let told = on_refusal.as_mut().and_then(|tell| Some(tell(refusal(line, time, decision?)?)));
                told.unwrap_or(Ok(()))
            })
        };

        let templates: Vec<_> = std::iter::once(&rules).chain(&against).map(Replay::template).collect();
        let mut missing_headers: Vec<_> = templates.iter().flat_map(|template| template.headers()).collect();
        let (mut queue, mut buffer) = (Queue::default(), Vec::new());
        let (mut unreadable, mut too_late) = (Skipped::default(), Skipped::default());
        let cut_short = loop {
            match log.next_request() {
                Err(error) => break Some(error.to_string()),
                Ok(None) => break None,
                Ok(Some(Err(line))) => {
                    unreadable.add(line.line);
                    unreadable.reason.get_or_insert_with(|| line.reason.to_string());
                }
                // Judging it at a later time would make up a burst that never was.
                Ok(Some(Ok(request))) if queue.is_too_late(request.time) => too_late.add(request.line),
                Ok(Some(Ok(request))) => {
                    missing_headers.retain(|name| request.header(name).next().is_none());
                    queue.push(request.time, request.line, |out| {
                        templates.iter().for_each(|template| order::pack(&template.build(&request, &mut buffer), out));
                    });
                    if let surplus @ 1.. = queue.surplus() {
                        queue.release(surplus, &mut decide)?;
                    }
                }
            }
        };
        queue.release(usize::MAX, &mut decide)?;

        let mut missing_headers: Vec<_> = missing_headers.into_iter().map(ToString::to_string).collect();
        missing_headers.sort();
        missing_headers.dedup();
        let mut not_simulated = rules.left_out.clone();
        let others = against.iter().flat_map(|against| &against.left_out);
        not_simulated.extend(others.filter(|label| !rules.left_out.contains(label)).cloned());
        Ok(Report {
            domain: Printable(rules.domain().name.as_bytes()).to_string(),
            counts: tally.counts,
            not_limited: tally.not_limited,
            unreadable,
            too_late,
            cut_short,
            rules: tally.rules.into_reports()?,
            not_simulated,
            missing_headers,
            clients: tally.clients.into_top(most_clients),
            chart: tally.history.into_chart(),
            against: against.is_some().then(|| differences.into_report(most_clients)),
        })
    }
}

fn refusal<'d>(line: u64, time: Millis, decision: &'d Decision<'_>) -> Option<Refusal<'d>> {
    let rule = decision.refused_by().or_else(|| decision.shadow_refused_by())?;
    Some(Refusal { line, time, rule, shadow: decision.admitted(), retry_after: decision.retry_after() })
}
