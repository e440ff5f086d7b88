//! Logs, metrics and traces.

use tracing::level_filters::LevelFilter;
use url::Url;

use super::listeners::listening_host;
use super::variables::refused;
use super::{EnvError, Translation, go};
use crate::cli::logging::{LogFormat, Logging};
use crate::cli::values::otlp_headers;
use crate::descriptor::Printable;
use crate::net::Address;
use crate::observe::{OtlpProtocol, PrometheusListener, Statsd, StatsdTransport, Traces};
use crate::server::Settings;

const LOG_LEVELS: [(&str, LevelFilter); 8] = [
    ("panic", LevelFilter::ERROR),
    ("fatal", LevelFilter::ERROR),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("warning", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];

const TRANSPORTS: [(&str, StatsdTransport); 6] = [
    ("tcp", StatsdTransport::Tcp),
    ("tcp4", StatsdTransport::Tcp),
    ("tcp6", StatsdTransport::Tcp),
    ("udp", StatsdTransport::Udp),
    ("udp4", StatsdTransport::Udp),
    ("udp6", StatsdTransport::Udp),
];

impl Translation<'_> {
    pub(super) fn logging(&mut self, logging: &mut Logging) -> Result<(), EnvError> {
        if !self.stated.has("log_level") {
            logging.log_level = self.variables.choice("LOG_LEVEL", &LOG_LEVELS)?.unwrap_or(logging.log_level);
        }
        // To the reference, any other word means text.
        if !self.stated.has("log_format")
            && self.variables.text("LOG_FORMAT").is_some_and(|format| format.eq_ignore_ascii_case("json"))
        {
            logging.log_format = LogFormat::Json;
        }
        Ok(())
    }

    pub(super) fn telemetry(&mut self, settings: &mut Settings) -> Result<(), EnvError> {
        if !self.stated.has("near_limit_ratio")
            && let Some(ratio) = self.variables.parsed("NEAR_LIMIT_RATIO", share)?
        {
            settings.observe.near_limit_ratio = ratio as f32;
        }
        if !self.variables.is_on("DISABLE_STATS")? {
            let uses_prometheus = settings.observe.prometheus.is_some() || self.variables.is_on("USE_PROMETHEUS")?;
            if uses_prometheus && settings.observe.prometheus.is_none() {
                settings.observe.prometheus = self.prometheus(settings)?;
            }
            if settings.observe.statsd.is_none() {
                settings.observe.statsd = self.statsd(uses_prometheus)?;
            }
        }
        if settings.observe.traces.is_none() && self.variables.is_on("TRACING_ENABLED")? {
            settings.observe.traces = Some(self.traces()?);
        }
        Ok(())
    }

    fn prometheus(&mut self, settings: &Settings) -> Result<Option<PrometheusListener>, EnvError> {
        let variables = &mut self.variables;
        if variables.is_on("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS")? {
            variables.warn("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS is not honoured: times are in seconds");
        }
        let (host, port) = match variables.parsed("PROMETHEUS_ADDR", str::parse::<Address>)? {
            None => (if self.as_reference { String::new() } else { "127.0.0.1".into() }, 9090),
            Some(Address::Tcp { host, port }) => (listening_host(&host), port),
            Some(Address::Unix(_)) => return Err(refused("PROMETHEUS_ADDR", "expected HOST:PORT or :PORT")),
        };
        let path = variables.text("PROMETHEUS_PATH").unwrap_or_else(|| "/metrics".into());
        if !path.starts_with('/') {
            return Err(refused("PROMETHEUS_PATH", "expected a path that starts with a slash"));
        }
        let clashes = |address: &Address| {
            matches!(address, Address::Tcp { host: other_host, port: other_port } if port != 0 && port == *other_port
                && (host == *other_host || host.is_empty() || other_host.is_empty()))
        };
        // The reference runs on without its metrics, so a clash must not stop the start.
        if clashes(&settings.http.address) && path == "/metrics" {
            variables.harmless("PROMETHEUS_ADDR names the HTTP listener's port, which serves /metrics already");
        } else if [&settings.http, &settings.grpc, &settings.admin].iter().any(|other| clashes(&other.address)) {
            variables.warn(format!(
                "PROMETHEUS_ADDR is not honoured: another listener has port {port}; scrape /metrics on the HTTP listener"
            ));
        } else {
            return Ok(Some(PrometheusListener { address: Address::Tcp { host, port }, path }));
        }
        Ok(None)
    }

    /// The reference sends to localhost unless told not to. cupo sends only where some variable asks it to.
    fn statsd(&mut self, uses_prometheus: bool) -> Result<Option<Statsd>, EnvError> {
        let variables = &mut self.variables;
        let (dogstatsd, switch) = (variables.is_on("USE_DOG_STATSD")?, variables.boolean("USE_STATSD")?);
        if switch == Some(false) && !dogstatsd {
            return Ok(None);
        }
        let (host, port) = (variables.text("STATSD_HOST"), variables.port("STATSD_PORT")?);
        if !dogstatsd && switch.is_none() && host.is_none() && port.is_none() {
            if !uses_prometheus {
                variables.warn("nothing is sent to StatsD unless USE_STATSD=true; the HTTP listener serves /metrics");
            }
            return Ok(None);
        }
        let defaults = Statsd::default();
        let transport =
            if dogstatsd { Some(StatsdTransport::Udp) } else { variables.choice("STATSD_PROTOCOL", &TRANSPORTS)? };
        let flush_interval = variables.duration("STATS_FLUSH_INTERVAL")?.unwrap_or(defaults.flush_interval);
        if flush_interval.is_zero() {
            return Err(refused("STATS_FLUSH_INTERVAL", "it must be above 0"));
        }
        Ok(Some(Statsd {
            host: host.unwrap_or(defaults.host),
            port: port.unwrap_or(defaults.port),
            transport: transport.unwrap_or(defaults.transport),
            tags: variables.parsed("EXTRA_TAGS", go::map)?.unwrap_or_default(),
            flush_interval,
            dogstatsd,
            ..defaults
        }))
    }

    fn traces(&mut self) -> Result<Traces, EnvError> {
        let protocols = [("http", OtlpProtocol::Http), ("grpc", OtlpProtocol::Grpc)];
        let protocol = self.variables.choice("TRACING_EXPORTER_PROTOCOL", &protocols)?.unwrap_or(OtlpProtocol::Http);
        let mut traces = Traces::new(self.collector(protocol)?, protocol);
        let variables = &mut self.variables;
        traces.service_name = variables.text("TRACING_SERVICE_NAME").unwrap_or_else(|| "RateLimit".into());
        traces.service_namespace = variables.text("TRACING_SERVICE_NAMESPACE").unwrap_or_default();
        traces.service_instance_id = variables.text("TRACING_SERVICE_INSTANCE_ID").unwrap_or_default();
        traces.sampling_rate = variables.parsed("TRACING_SAMPLING_RATE", share)?.unwrap_or(1.0);
        let general = variables.parsed("OTEL_EXPORTER_OTLP_HEADERS", otlp_headers)?;
        let specific = variables.parsed("OTEL_EXPORTER_OTLP_TRACES_HEADERS", otlp_headers)?;
        traces.headers = specific.or(general).unwrap_or_default();
        for name in variables.unread().iter().filter(|name| name.starts_with("OTEL_")) {
            variables.warn(format!("{} is not honoured by cupo's exporter", Printable(name.as_bytes())));
        }
        Ok(traces)
    }

    fn collector(&mut self, protocol: OtlpProtocol) -> Result<Url, EnvError> {
        let variables = &mut self.variables;
        let insecure = variables.boolean("OTEL_EXPORTER_OTLP_INSECURE")?;
        let insecure = variables.boolean("OTEL_EXPORTER_OTLP_TRACES_INSECURE")?.or(insecure).unwrap_or(false);
        let scheme = if insecure { "http" } else { "https" };
        let url = |text: &str| {
            let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") });
            url.ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or("expected an http or https URL")
        };
        let mut base = variables.parsed("OTEL_EXPORTER_OTLP_ENDPOINT", url)?;
        if let (Some(base), OtlpProtocol::Http) = (&mut base, protocol) {
            base.set_path(&format!("{}/v1/traces", base.path().trim_end_matches('/')));
        }
        let default = if protocol == OtlpProtocol::Http { "localhost:4318" } else { "localhost:4317" };
        let stated = variables.parsed("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", url)?.or(base);
        Ok(stated.unwrap_or_else(|| url(default).expect("the default is a URL")))
    }
}

/// The reference takes any number, and those outside 0 to 1 act as the nearer end.
fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.map(|number| number.clamp(0.0, 1.0)).ok_or("expected a number from 0 to 1")
}
