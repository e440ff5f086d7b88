//! StatsD and DogStatsD, under the reference's dotted names.

use std::fmt::Display;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use ahash::AHashMap;

use super::counts::{Event, Hits, Method};
use super::{Observer, Statsd, StatsdTransport, paths};
use crate::store::Store;

const TIMEOUT: Duration = Duration::from_secs(1);
/// Fits in one Ethernet frame.
const DATAGRAM_BYTES: usize = 1432;

pub struct StatsdSender {
    settings: Statsd,
    /// Of the counters that are kept as totals.
    sent: AHashMap<String, f64>,
    failing: bool,
}

/// Leaves nothing that could end a name, a tag or a line.
fn clean(text: &str) -> String {
    text.replace(|character: char| character.is_whitespace() || ":|@#,".contains(character), "_")
}

struct Lines<'a> {
    prefix: String,
    /// What follows the name, and what follows the value.
    tags: (String, String),
    sent: &'a mut AHashMap<String, f64>,
    lines: Vec<String>,
}

impl Lines<'_> {
    fn add(&mut self, name: &str, value: impl Display, kind: &str) {
        self.lines.push(format!("{}{}{}:{value}|{kind}{}\n", self.prefix, clean(name), self.tags.0, self.tags.1));
    }

    fn count(&mut self, name: &str, count: u64) {
        if count > 0 {
            self.add(name, count, "c");
        }
    }

    fn total(&mut self, name: &str, total: f64) {
        let growth = total - self.sent.insert(name.to_owned(), total).unwrap_or(0.0);
        if growth > 0.0 {
            self.add(name, growth, "c");
        }
    }
}

impl StatsdSender {
    pub fn new(mut settings: Statsd) -> Self {
        settings.tags.sort();
        Self { settings, sent: AHashMap::new(), failing: false }
    }

    /// Sends what has changed. It blocks. While there is no connection, counts wait for the next flush.
    pub fn flush(&mut self, observer: &Observer, store: &dyn Store) {
        let outcome = self.send(observer, store);
        let Statsd { host, port, .. } = &self.settings;
        match &outcome {
            Err(error) if !self.failing => tracing::warn!(%error, host, port, "cannot send to StatsD; still trying"),
            Ok(()) if self.failing => tracing::info!(host, port, "sending to StatsD again"),
            _ => {}
        }
        self.failing = outcome.is_err();
    }

    /// It connects anew each time, which follows a changed address and never writes to a dead connection.
    fn send(&mut self, observer: &Observer, store: &dyn Store) -> io::Result<()> {
        let mut addresses: Vec<_> = (self.settings.host.as_str(), self.settings.port).to_socket_addrs()?.collect();
        // Agents listen on IPv4, and a datagram to the wrong one of `localhost`'s addresses is lost in silence.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let (first, others) = addresses.split_first().ok_or(io::ErrorKind::NotFound)?;
        match self.settings.transport {
            StatsdTransport::Tcp => {
                let connect = |address| TcpStream::connect_timeout(address, TIMEOUT);
                let mut stream =
                    others.iter().fold(connect(first), |stream, next| stream.or_else(|_| connect(next)))?;
                stream.set_write_timeout(Some(TIMEOUT))?;
                stream.write_all(self.lines(observer, store).concat().as_bytes())
            }
            StatsdTransport::Udp => {
                let socket = match first {
                    SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
                    SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
                };
                socket.connect(first)?;
                let mut datagram = String::new();
                for line in self.lines(observer, store) {
                    if !datagram.is_empty() && datagram.len() + line.len() > DATAGRAM_BYTES {
                        socket.send(std::mem::take(&mut datagram).as_bytes())?;
                    }
                    datagram += &line;
                }
                socket.send(datagram.as_bytes()).map(drop)
            }
        }
    }

    pub(super) fn lines(&mut self, observer: &Observer, store: &dyn Store) -> Vec<String> {
        let Statsd { prefix, tags, dogstatsd, .. } = &self.settings;
        let tags = match dogstatsd {
            true if !tags.is_empty() => {
                let tags: Vec<_> = tags.iter().map(|(key, value)| format!("{}:{}", clean(key), clean(value))).collect();
                (String::new(), format!("|#{}", tags.join(",")))
            }
            _ => {
                let tag = |(key, value): &(String, String)| format!(".__{key}={}", value.replace('.', "_"));
                (clean(&tags.iter().map(tag).collect::<String>()), String::new())
            }
        };
        let prefix = if prefix.is_empty() { String::new() } else { clean(prefix.trim_end_matches('.')) + "." };
        let mut out = Lines { prefix, tags, sent: &mut self.sent, lines: Vec::new() };

        let mut totals = observer.collect(store.now());
        let unsent = totals.unsent.replace(Default::default()).unwrap_or_default();
        for (path, hits) in unsent.hits {
            for ((kind, _), count) in Hits::KINDS.into_iter().zip(hits.0) {
                out.count(&format!("ratelimit.service.rate_limit.{}.{kind}", path.join(".")), count);
            }
        }
        for (domain, calls) in unsent.unknown_domains {
            let domain = paths::segment(domain.as_bytes());
            out.count(&format!("ratelimit.service.rate_limit.{domain}.domain_not_found"), calls);
        }
        for (method, timings) in Method::ALL.map(Method::name).into_iter().zip(unsent.timings) {
            out.count(&format!("ratelimit_server.{method}.total_requests"), timings.calls);
            // One line stands for all the calls of a bucket: their mean, at a rate of one in that many.
            for (count, nanos) in timings.counts.into_iter().zip(timings.nanos).filter(|(count, _)| *count > 0) {
                let kind = format!("ms|@{}", 1.0 / count as f64);
                out.add(&format!("ratelimit_server.{method}.response_time"), (nanos / count) as f64 / 1e6, &kind);
            }
        }
        for (name, total) in [
            ("call.should_rate_limit.redis_error", totals.events[Event::StoreError]),
            ("call.should_rate_limit.service_error", totals.events[Event::InvalidCall]),
            ("global_shadow_mode", totals.events[Event::GlobalShadow]),
            ("config_load_success", totals.reloads.successes),
            ("config_load_error", totals.reloads.failures),
        ] {
            out.total(&format!("ratelimit.service.{name}"), total as f64);
        }
        out.total("cupo.unmatched_descriptors", totals.all_unmatched as f64);
        for family in observer.families(&totals, store) {
            let name = family.name.trim_start_matches("cupo_").trim_end_matches("_total");
            for (label, value) in &family.values {
                let dot = if label.is_empty() { "" } else { "." };
                let name = format!("cupo.{name}{dot}{}", label.replace('.', "_"));
                if family.is_counter() { out.total(&name, *value) } else { out.add(&name, value, "g") }
            }
        }
        out.lines
    }
}
