//! Metrics, traces, the log of refusals, and the figures behind `cupo top` and the status page.

mod settings;

pub use settings::{OtlpProtocol, PrometheusListener, Settings, Statsd, StatsdTransport, Traces};
