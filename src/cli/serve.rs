//! `cupo serve`.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use tokio::signal::unix::{SignalKind, signal};

use super::Outcome;
use super::logging::Logging;
use super::observe_flags::ObserveFlags;
use super::reference_env::{self, Note, Translation, Variables};
use super::secrets::{AdminToken, WebhookSecret};
use super::stated::Stated;
use super::store_flags::StoreFlags;
use super::tls_flags::TlsFlags;
use super::values::duration;
use super::xds_flags::XdsFlags;
use crate::clock::BadDuration;
use crate::decision;
use crate::net::Address;
use crate::rules::{ChargeMode, RuleFiles};
use crate::server::{Endpoint, HealthNeeds, RuleSource, Server, Settings, StoreChoice, XdsOptions};

/// Answer rate-limit calls from gateways
///
/// Rules are reloaded when their files change, and on SIGHUP. SIGTERM drains, saves and exits.
///
/// With neither --rules nor --xds, the variables of envoyproxy/ratelimit are read: RUNTIME_ROOT, REDIS_URL and the rest.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cupo serve --rules examples/edge.yaml")]
pub(super) struct Args {
    #[command(flatten)]
    stated: Stated,

    /// A rule file, or a folder of *.yaml and *.yml files
    #[arg(long, env = "CUPO_RULES", value_name = "PATH")]
    rules: Option<PathBuf>,

    /// Where gateways call, as HOST:PORT or unix:PATH; port 0 picks a free one
    #[arg(long, env = "CUPO_GRPC", value_name = "ADDR", default_value = "127.0.0.1:8081")]
    grpc: Address,

    /// Where /json, /check/DOMAIN, /healthcheck and /metrics are served
    #[arg(long, env = "CUPO_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    http: Address,

    /// Where the admin service and the status page are served
    #[arg(long, env = "CUPO_ADMIN", value_name = "ADDR", default_value = "127.0.0.1:6070")]
    admin: Address,

    /// Threads that answer calls [default: the cores available]
    #[arg(long, env = "CUPO_THREADS", value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    threads: Option<usize>,

    /// How long after SIGTERM calls are still answered, while health checks fail
    #[arg(long, env = "CUPO_DRAIN", value_name = "TIME", default_value = "500ms", value_parser = duration_or_zero)]
    drain: Duration,

    /// Ask gRPC clients to reconnect after this long, which spreads them over new replicas
    #[arg(long, env = "CUPO_MAX_CONNECTION_AGE", value_name = "TIME", value_parser = duration)]
    max_connection_age: Option<Duration>,

    /// What a refused call is charged to in domains that do not say: auto, admitted, in_order or always
    #[arg(long, env = "CUPO_CHARGE", value_name = "MODE", default_value = "auto", value_parser = charge_mode)]
    charge: ChargeMode,

    /// Count and report as usual, but answer every call OK
    #[arg(long, env = "CUPO_SHADOW_MODE")]
    shadow_mode: bool,

    /// Repeat the call, and the `metadata` of the rules that it passed, in each reply's dynamic metadata
    #[arg(long, env = "CUPO_RESPONSE_METADATA")]
    response_metadata: bool,

    #[command(flatten)]
    admin_token: AdminToken,

    #[command(flatten)]
    webhook_secret: WebhookSecret,

    #[command(flatten)]
    store: StoreFlags,

    #[command(flatten)]
    tls: TlsFlags,

    #[command(flatten)]
    xds: XdsFlags,

    #[command(flatten)]
    observe: ObserveFlags,

    #[command(flatten)]
    logging: Logging,
}

fn duration_or_zero(text: &str) -> Result<Duration, BadDuration> {
    if matches!(text, "0" | "0s" | "0ms") { Ok(Duration::ZERO) } else { duration(text) }
}

fn charge_mode(text: &str) -> Result<ChargeMode, &'static str> {
    let found = ChargeMode::NAMED.into_iter().find(|(name, _)| *name == text);
    found.map(|(_, mode)| mode).ok_or("expected auto, admitted, in_order or always")
}

/// What the flags and the environment come to.
pub(super) struct Resolved {
    pub settings: Settings,
    pub logging: Logging,
    pub notes: Vec<Note>,
}

impl Args {
    pub fn resolve(self, variables: Variables, as_reference: bool) -> Result<Resolved, Box<dyn Error>> {
        let reads_variables = as_reference || (self.rules.is_none() && self.xds.xds.is_none());
        let rules = match self.xds.xds.clone() {
            Some(server) => RuleSource::Xds(Box::new(XdsOptions::new(server))),
            None => RuleFiles::at(self.rules.unwrap_or_default()).into(),
        };
        let mut settings = Settings {
            rules,
            health_needs: HealthNeeds::default(),
            grpc: Endpoint { address: self.grpc, tls: self.tls.grpc.files() },
            http: Endpoint { address: self.http, tls: self.tls.http.files() },
            admin: Endpoint { address: self.admin, tls: self.tls.admin.files() },
            admin_token: self.admin_token.read()?,
            webhook_secret: self.webhook_secret.read()?,
            store: self.store.choice()?,
            table: self.store.table(),
            decisions: decision::Options {
                charge: self.charge,
                shadow_mode: self.shadow_mode,
                response_metadata: self.response_metadata,
                ..decision::Options::default()
            },
            threads: self.threads.unwrap_or(Settings::default().threads),
            drain: self.drain,
            observe: self.observe.clone().settings()?,
            max_connection_age: self.max_connection_age,
        };
        let (mut logging, mut notes) = (self.logging, Vec::new());
        if reads_variables {
            notes = Translation { variables, stated: &self.stated, as_reference }.apply(&mut settings, &mut logging)?;
            self.observe.apply(&self.stated, &mut settings.observe);
            if let StoreChoice::Valkey(options) = &mut settings.store {
                **options = self.store.remote.apply((**options).clone())?;
            }
        }
        if self.stated.has_any("store_") && !matches!(settings.store, StoreChoice::Valkey(_)) {
            return Err("the --store-* flags need a server's URL in --store, or each replica would count alone".into());
        }
        match &mut settings.rules {
            RuleSource::Xds(options) => self.xds.apply(options)?,
            RuleSource::Files(_) if self.stated.has_any("xds_") => return Err("the --xds-* flags need --xds".into()),
            RuleSource::Files(_) => {}
        }
        Ok(Resolved { settings, logging, notes })
    }

    pub async fn run(self) -> Outcome {
        let resolved = self.resolve(Variables::of_process(), reference_env::runs_as_reference())?;
        resolved.logging.start();
        resolved.notes.iter().for_each(Note::log);
        serve(resolved.settings).await
    }
}

async fn serve(settings: Settings) -> Outcome {
    // Caught from the start, so that a signal during loading waits its turn.
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let drain = settings.drain;
    let server = tokio::select! {
        biased;
        server = Server::start(settings) => server?,
        // The wait for the first rules may be long, and until it ends nothing has been counted.
        _ = terminate.recv() => return Ok(ExitCode::SUCCESS),
        _ = interrupt.recv() => return Ok(ExitCode::SUCCESS),
    };
    let drain = loop {
        tokio::select! {
            _ = hangup.recv() => server.reload(),
            _ = terminate.recv() => break drain,
            _ = interrupt.recv() => break Duration::ZERO,
        }
    };
    server.start_draining().await;
    tracing::info!("stopping");
    _ = tokio::time::timeout(drain, interrupt.recv()).await;
    server.stop()?;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}
