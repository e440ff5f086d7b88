//! Starting and stopping, in the order that loses nothing.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::admin::{Access, AdminRouter, Unguarded};
use super::app::App;
use super::grpc::GrpcRouter;
use super::http::HttpRouter;
use super::http::metrics::{NothingElse, WithMetrics};
use super::readiness::Readiness;
use super::reporters::Reporters;
use super::rule_source::Follower;
use super::webhooks::Webhooks;
use super::{Endpoint, Settings, stores};
use crate::decision::Engine;
use crate::net::{Address, BindError, Listener, Protocol, ServeOptions, ServerTls, TlsError, Workers};
use crate::observe::{Observer, PrometheusListener};
use crate::rules::RuleError;
use crate::store::StoreError;
use crate::store::local::OpenError;
use crate::store::valkey::ValkeyError;

/// How long open calls get to finish once the listeners have closed.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Rules(#[from] RuleError),
    #[error(transparent)]
    Data(#[from] OpenError),
    #[error("cannot use the store: {0}")]
    Store(#[from] ValkeyError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Unguarded(#[from] Unguarded),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
}

/// Where the listeners ended up, with port 0 resolved.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub grpc: Address,
    pub http: Address,
    pub admin: Address,
}

pub struct Server {
    app: Arc<App>,
    workers: Workers,
    /// Lists and imports take milliseconds, so they have a thread that answers no calls.
    admin_worker: Workers,
    webhooks: Webhooks,
    reloader: Follower,
    readiness: Readiness,
    reporters: Reporters,
    addresses: Addresses,
}

fn bind(endpoint: Endpoint, protocol: Protocol) -> Result<(Listener, ServeOptions), StartError> {
    let tls = endpoint.tls.map(ServerTls::load).transpose()?;
    Ok((Listener::bind(&endpoint.address)?, ServeOptions { protocol, tls, ..ServeOptions::default() }))
}

impl Server {
    /// Ports open only once the rules and counts are loaded, so that no call is answered without them.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        let (rules, source) = settings.rules.open()?;
        let store = stores::open(settings.store, settings.table)?;
        let observer = Observer::new(&settings.observe, settings.threads, &*store);
        let app = Arc::new(App::new(Engine::new(rules, store, settings.decisions), observer));
        let reloader = source.follow(&app).await?;
        let readiness = Readiness::start(&app, settings.health_needs).await;

        let (grpc, grpc_options) = bind(settings.grpc, Protocol::Grpc)?;
        let (http, http_options) = bind(settings.http, Protocol::Auto)?;
        let (admin, admin_options) = bind(settings.admin, Protocol::Auto)?;
        let access = Access::new(&admin, admin_options.tls.as_ref(), settings.admin_token.as_deref())?;
        let addresses =
            Addresses { grpc: grpc.address().clone(), http: http.address().clone(), admin: admin.address().clone() };

        let workers = Workers::start(settings.threads)?;
        app.observer.watch_network(workers.counters());
        if let Some(PrometheusListener { address, path }) = &settings.observe.prometheus {
            let (listener, options) = bind(address.clone().into(), Protocol::Auto)?;
            tracing::info!(metrics = %listener.address(), path, "metrics have a listener of their own");
            workers.serve(listener, options, WithMetrics::new(&app, path, NothingElse));
        }
        let reporters = Reporters::start(&app, settings.observe)?;
        let grpc_options = ServeOptions { max_connection_age: settings.max_connection_age, ..grpc_options };
        workers.serve_per_thread(grpc, grpc_options, |_| GrpcRouter::new(&app));
        workers.serve_per_thread(http, http_options, |_| WithMetrics::new(&app, "/metrics", HttpRouter::new(&app)));
        let admin_worker = Workers::start(1)?;
        admin_worker.serve(admin, admin_options, AdminRouter::new(&app, access, settings.webhook_secret.is_some()));
        let webhooks = Webhooks::start(Arc::clone(&app), settings.webhook_secret)?;

        let Addresses { grpc, http, admin } = &addresses;
        let store = app.engine.store().health().kind;
        tracing::info!(%grpc, %http, %admin, store, threads = settings.threads, "serving");
        Ok(Self { app, workers, admin_worker, webhooks, reloader, readiness, reporters, addresses })
    }

    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    pub fn reload(&self) {
        self.reloader.force();
    }

    /// Health checks fail from now on, while calls are still answered.
    pub async fn start_draining(&self) {
        self.readiness.drain(&self.app).await;
    }

    /// Finishes open calls, then saves. It blocks.
    pub fn stop(self) -> Result<(), StoreError> {
        self.workers.shutdown(GRACE);
        self.admin_worker.shutdown(GRACE);
        drop(self.webhooks);
        let saved = self.app.engine.store().close();
        self.reporters.finish();
        saved
    }
}
