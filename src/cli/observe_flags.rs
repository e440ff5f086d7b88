//! The flags for metrics, traces and the log of refusals.

use std::time::Duration;

use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use url::Url;

use super::stated::Stated;
use super::values::{duration, otlp_headers, pair};
use crate::net::Address;
use crate::observe::{OtlpProtocol, PrometheusListener, Settings, Statsd, StatsdTransport, Traces};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Monitoring")]
pub(super) struct ObserveFlags {
    /// Serve metrics here too, on a listener that serves nothing else
    #[arg(long, env = "CUPO_METRICS", value_name = "ADDR")]
    metrics: Option<Address>,

    /// The path on that listener
    #[arg(long, env = "CUPO_METRICS_PATH", value_name = "PATH", default_value = "/metrics", value_parser = path)]
    metrics_path: String,

    /// Hits above this share of a limit count as near it
    #[arg(long, env = "CUPO_NEAR_LIMIT_RATIO", value_name = "SHARE", default_value = "0.8", value_parser = share)]
    near_limit_ratio: f64,

    /// The most lines about refusals that are logged in a second; 0 logs none
    #[arg(long, env = "CUPO_LOG_REFUSALS", value_name = "N", default_value_t = Settings::default().refusal_lines)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(..=1000))]
    log_refusals: usize,

    /// Send metrics to StatsD at udp://HOST:PORT or tcp://HOST:PORT
    #[arg(long, env = "CUPO_STATSD", value_name = "URL", value_parser = statsd)]
    statsd: Option<Statsd>,

    /// Put this before every StatsD name
    #[arg(long, env = "CUPO_STATSD_PREFIX", value_name = "TEXT", requires = "statsd")]
    statsd_prefix: Option<String>,

    /// How often StatsD is sent to
    #[arg(long, env = "CUPO_STATSD_INTERVAL", value_name = "TIME", default_value = "10s", value_parser = duration)]
    statsd_interval: Duration,

    /// Tags for every StatsD metric, separated by commas
    #[arg(long, env = "CUPO_STATSD_TAGS", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    #[arg(requires = "statsd")]
    statsd_tags: Vec<(String, String)>,

    /// Write the tags as DogStatsD does
    #[arg(long, env = "CUPO_DOGSTATSD")]
    dogstatsd: bool,

    /// Send traces to this OpenTelemetry collector, such as http://localhost:4318
    #[arg(long, env = "CUPO_OTLP", value_name = "URL", value_parser = collector, hide_env_values = true)]
    otlp: Option<Url>,

    /// What the collector speaks
    #[arg(long, env = "CUPO_OTLP_PROTOCOL", value_name = "PROTOCOL", default_value = "http")]
    otlp_protocol: Protocol,

    /// Headers for the collector, separated by commas
    #[arg(long, env = "CUPO_OTLP_HEADERS", value_name = "NAME=VALUE")]
    #[arg(hide_env_values = true, requires = "otlp")]
    otlp_headers: Vec<String>,

    /// The share of calls with no `traceparent` that are traced; the others follow the gateway's choice
    #[arg(long, env = "CUPO_TRACE_SAMPLING", value_name = "SHARE", default_value = "0.01", value_parser = share)]
    trace_sampling: f64,

    /// The service's name in traces
    #[arg(long, env = "CUPO_TRACE_SERVICE", value_name = "NAME", default_value = "cupo")]
    trace_service: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Protocol {
    Http,
    Grpc,
}

fn path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.into()).ok_or("expected a path that starts with /")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1")
}

fn statsd(text: &str) -> Result<Statsd, &'static str> {
    match text.split_once("://").map(|(scheme, address)| (scheme, address.parse())) {
        Some((scheme @ ("udp" | "tcp"), Ok(Address::Tcp { host, port }))) if !host.is_empty() => {
            let transport = if scheme == "udp" { StatsdTransport::Udp } else { StatsdTransport::Tcp };
            Ok(Statsd { host, port, transport, ..Statsd::default() })
        }
        _ => Err("expected udp://HOST:PORT or tcp://HOST:PORT"),
    }
}

fn collector(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected a URL that starts with http:// or https://")
}

impl ObserveFlags {
    fn protocol(&self) -> OtlpProtocol {
        match self.otlp_protocol {
            Protocol::Http => OtlpProtocol::Http,
            Protocol::Grpc => OtlpProtocol::Grpc,
        }
    }

    /// Puts the flags that were given over exporters that something else turned on.
    pub fn apply(self, stated: &Stated, settings: &mut Settings) {
        if let Some(traces) = &mut settings.traces {
            stated.set("otlp_protocol", &mut traces.protocol, self.protocol());
            stated.set("trace_sampling", &mut traces.sampling_rate, self.trace_sampling);
            stated.set("trace_service", &mut traces.service_name, self.trace_service);
        }
        if let Some(statsd) = &mut settings.statsd {
            stated.set("statsd_interval", &mut statsd.flush_interval, self.statsd_interval);
            stated.set("dogstatsd", &mut statsd.dogstatsd, self.dogstatsd);
        }
        if let Some(prometheus) = &mut settings.prometheus {
            stated.set("metrics_path", &mut prometheus.path, self.metrics_path);
        }
    }

    pub fn settings(self) -> Result<Settings, String> {
        let protocol = self.protocol();
        // Read here because clap's errors would print the token.
        let headers = (!self.otlp_headers.is_empty()).then(|| otlp_headers(&self.otlp_headers.join(",")));
        let headers = headers.transpose().map_err(|cause| format!("--otlp-headers: {cause}"))?.unwrap_or_default();
        Ok(Settings {
            near_limit_ratio: self.near_limit_ratio as f32,
            prometheus: self.metrics.map(|address| PrometheusListener { address, path: self.metrics_path }),
            statsd: self.statsd.map(|statsd| Statsd {
                prefix: self.statsd_prefix.unwrap_or_default(),
                flush_interval: self.statsd_interval,
                tags: self.statsd_tags,
                dogstatsd: self.dogstatsd,
                ..statsd
            }),
            traces: self.otlp.map(|endpoint| Traces {
                service_name: self.trace_service,
                sampling_rate: self.trace_sampling,
                headers,
                ..Traces::new(endpoint, protocol)
            }),
            refusal_lines: self.log_refusals,
        })
    }
}
