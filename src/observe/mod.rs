//! Metrics, traces, the log of refusals, and the figures behind `cupo top` and the status page.
//!
//! A call adds to plain counters in its own thread's `recorder`, found by the number that `slots` gave its limit.
//! Other threads swap those counters out and add them to the `totals`, from which `prometheus`, `statsd` and `status`
//! read. So a call never waits for a reader.

mod counts;
mod families;
mod history;
mod observer;
mod paths;
mod prometheus;
mod recorder;
mod samples;
mod settings;
mod sketch;
mod slots;
mod statsd;
mod status;
#[cfg(test)]
mod tests;
mod totals;
mod traces;
mod unmatched;

pub use counts::Method;
pub use history::Tally;
pub use observer::{Observer, Started};
pub use samples::write_masked;
pub use settings::{OtlpProtocol, PrometheusListener, Settings, Statsd, StatsdTransport, Traces};
pub use sketch::Sketch;
pub use statsd::StatsdSender;
pub use status::{Client, RuleStatus, Status, Traffic};
pub use totals::Reloads;
pub use traces::Span;
pub use unmatched::Unmatched;
