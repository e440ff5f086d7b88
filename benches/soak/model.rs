//! Calls whose every answer is known in advance.
//!
//! Each call has three descriptors: a client's lifetime total, its short window, and a key never seen before. A client
//! has one call open at most, so its counts are exact.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use cupo::clock::{Clock, Millis};

use crate::support::driver::{Calls, Verdict};
use crate::support::protobuf::{self, descriptor, fields, text};
use crate::support::server::Server;
use crate::support::workload::DOMAIN;

/// More than the calls that the driver keeps open.
const CLIENTS: usize = 256;
/// The first clients' totals are balances, which lose nothing.
const SPENDERS: usize = 16;
const TOTAL_LIMIT: u32 = 4_000_000_000;
const SHORT_LIMIT: u32 = 10;
const SHORT_WINDOW: Millis = 1000;
const CHURNING: [&str; 4] = ["fixed", "sliding", "bucket", "slots"];
const REMEMBERED_HITS: usize = 256;

/// Editions differ in a limit's name and in a rule that no call meets, so a reload changes no count.
pub fn rules(edition: u64) -> String {
    format!(
        "domain: {DOMAIN}
charge: always
descriptors:
  - {{key: total, rate_limit: {{name: total-{edition}, window: 36500d, requests_per_unit: {TOTAL_LIMIT}}}}}
  - {{key: spend, rate_limit: {{algorithm: balance, window: 36500d, requests_per_unit: {TOTAL_LIMIT}}}}}
  - {{key: short, rate_limit: {{window: {SHORT_WINDOW}ms, requests_per_unit: {SHORT_LIMIT}}}}}
  - {{key: fixed, rate_limit: {{window: 5s, requests_per_unit: 5}}}}
  - {{key: sliding, rate_limit: {{algorithm: sliding_window, window: 3s, requests_per_unit: 5}}}}
  - {{key: bucket, rate_limit: {{algorithm: token_bucket, window: 10s, requests_per_unit: 5}}}}
  - {{key: slots, rate_limit: {{algorithm: concurrency, max_in_flight: 5, lease: 2s}}}}
  - {{key: unused-{edition}, rate_limit: {{unit: second, requests_per_unit: 1}}}}
"
    )
}

fn total_key(client: usize) -> &'static str {
    if client < SPENDERS { "spend" } else { "total" }
}

fn window_now() -> u64 {
    Clock::System.now() / SHORT_WINDOW
}

#[derive(Clone, Default)]
struct Client {
    total: u32,
    /// When the latest hits were answered, newest first.
    answered: VecDeque<Instant>,
    /// The window in which the open call was sent.
    open: Option<u64>,
    last_window: u64,
    /// Unknown after a restart, and after a call that may have fallen in either of two windows.
    in_last_window: Option<u32>,
}

pub struct Model {
    clients: Vec<Client>,
    idle: VecDeque<usize>,
    pub sent: u64,
    /// Answers that were held against a known short-window count too.
    pub short_checks: u64,
    pub mismatches: Vec<String>,
}

impl Model {
    pub fn new() -> Self {
        let clients = vec![Client::default(); CLIENTS];
        Self { clients, idle: (0..CLIENTS).collect(), sent: 0, short_checks: 0, mismatches: Vec::new() }
    }

    /// Takes over the counts of a server that was stopped at `stopped`. Returns the age then of the oldest hit lost.
    pub fn recover(&mut self, server: &Server, stopped: Instant) -> Option<Duration> {
        let totals = server.used((0..CLIENTS).map(|index| format!("{}={index}", total_key(index))));
        let mut oldest_lost = None;
        for (index, (client, kept)) in self.clients.iter_mut().zip(totals).enumerate() {
            let least = if index < SPENDERS { client.total } else { 0 };
            let possible = least..=client.total + u32::from(client.open.is_some());
            assert!(
                possible.contains(&kept),
                "{}={index} is {kept} after a restart, not {possible:?}",
                total_key(index)
            );
            if let Some(lost) = client.total.checked_sub(kept + 1) {
                let answered = client.answered.get(lost as usize).expect("only recent hits are lost");
                oldest_lost = oldest_lost.max(Some(stopped.saturating_duration_since(*answered)));
            }
            *client = Client { total: kept, last_window: window_now(), ..Client::default() };
        }
        self.idle = (0..CLIENTS).collect();
        oldest_lost
    }
}

impl Calls for Model {
    fn write(&mut self, request: &mut Vec<u8>) -> usize {
        let index = self.idle.pop_front().expect("few calls fail");
        self.clients[index].open = Some(window_now());
        self.sent += 1;
        text(request, 1, DOMAIN);
        descriptor(request, total_key(index), index);
        descriptor(request, "short", index);
        descriptor(request, CHURNING[self.sent as usize % CHURNING.len()], self.sent);
        index
    }

    fn judge(&mut self, index: usize, reply: &[u8]) -> Verdict {
        let (client, verdict, window) = (&mut self.clients[index], protobuf::decision(reply), window_now());
        self.idle.push_back(index);
        client.in_last_window = match client.open.take() {
            sent if sent != Some(window) => None,
            _ if window > client.last_window => Some(1),
            _ => client.in_last_window.map(|count| count + 1),
        };
        client.last_window = window;
        // `charge: always` counts a refused call, but never against a balance.
        if verdict == Verdict::Admitted || index >= SPENDERS {
            client.total += 1;
            client.answered.truncate(REMEMBERED_HITS);
            client.answered.push_front(Instant::now());
        }

        let mut remaining = fields(reply, 2).map(|(_, status)| fields(status, 3).next().map_or(0, |it| it.0 as u32));
        let (total, short) = (TOTAL_LIMIT - remaining.next().unwrap(), remaining.next().unwrap());
        if total != client.total {
            self.mismatches.push(format!("{}={index} is {total}, not {}", total_key(index), client.total));
            client.total = total;
        }
        if let Some(count) = client.in_last_window {
            self.short_checks += 1;
            let due = if count <= SHORT_LIMIT { Verdict::Admitted } else { Verdict::Refused };
            if (verdict, short) != (due, SHORT_LIMIT.saturating_sub(count)) {
                self.mismatches.push(format!("call {count} of short={index} was {verdict:?} with {short} left"));
            }
        }
        verdict
    }
}
