//! Delivers the webhooks that calls have queued, from a thread of its own.

mod courier;
mod message;

use std::io;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use self::courier::Courier;
pub(super) use self::message::default_secret;
use super::app::App;
use crate::clock::{HOUR, MINUTE, Millis, SECOND};
use crate::decision::control::Claim;
use crate::rules::{Domain, RuleSet};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MOST_IN_FLIGHT: usize = 32;
/// Well above the time that an attempt may take.
const LEASE: Millis = 30 * SECOND;
/// The wait after each failed attempt. After one more the webhook is dropped.
const BACK_OFF: [Millis; 8] = [SECOND, 5 * SECOND, 30 * SECOND, 2 * MINUTE, 10 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR];
/// For attempts that are under way at shutdown. One that is cut short is made again when its lease ends.
const GRACE: Duration = Duration::from_secs(2);

/// Stops when dropped.
pub(super) struct Webhooks {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Webhooks {
    /// Without a `secret`, the store's [`default_secret`] signs.
    pub fn start(app: Arc<App>, secret: Option<String>) -> io::Result<Self> {
        let secret = secret.unwrap_or_else(|| default_secret(app.engine.store().secret()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("cupo-webhooks".into()).spawn(move || {
            runtime.block_on(async { Sender { app, courier: Courier::new(&secret) }.run(stopped).await });
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
        })?;
        Ok(Self { running: Some((stop, thread)) })
    }
}

impl Drop for Webhooks {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

struct Sender {
    app: Arc<App>,
    courier: Courier,
}

/// Whether any rule has `notify`, worked out once for each set of rules.
#[derive(Default)]
struct Need {
    rules: Weak<RuleSet>,
    notifies: bool,
}

impl Need {
    fn of(&mut self, rules: &Arc<RuleSet>) -> bool {
        if self.rules.as_ptr() != Arc::as_ptr(rules) {
            let mut limits = rules.domains().flat_map(Domain::nodes).flat_map(|node| &node.limits);
            *self = Self { rules: Arc::downgrade(rules), notifies: limits.any(|limit| limit.notify.is_some()) };
        }
        self.notifies
    }
}

impl Sender {
    async fn run(&self, mut stopped: oneshot::Receiver<()>) {
        let (mut in_flight, mut need) = (FuturesUnordered::new(), Need::default());
        loop {
            let room = MOST_IN_FLIGHT - in_flight.len();
            if room > 0 && need.of(&self.app.engine.rules()) {
                // A failing store logs its own fault.
                let claims = self.app.engine.control().claim_notices(room, LEASE).await.unwrap_or_default();
                in_flight.extend(claims.into_iter().map(|claim| self.deliver(claim)));
            }
            // A backlog is taken up as soon as half the room is free.
            let (backlog, mut next_poll) = (in_flight.len() == MOST_IN_FLIGHT, pin!(sleep(POLL_INTERVAL)));
            while !backlog || in_flight.len() > MOST_IN_FLIGHT / 2 {
                tokio::select! {
                    Some(()) = in_flight.next() => {}
                    () = &mut next_poll => break,
                    _ = &mut stopped => return drop(timeout(GRACE, in_flight.count()).await),
                }
            }
        }
    }

    async fn deliver(&self, claim: Claim) {
        let (control, notice) = (self.app.engine.control(), &claim.notice);
        let sent = match control.url_for(notice) {
            Some(url) => self.courier.post(url, notice, self.app.engine.store().now()).await,
            None => Err("the rule no longer has `notify`".into()),
        };
        let (id, rule, attempt) = (message::event_id(notice), &notice.rule, notice.attempts);
        let retry_after = BACK_OFF.get(attempt as usize - 1).copied().filter(|_| sent.is_err());
        if let Err(error) = control.release_notice(&claim, retry_after).await {
            tracing::warn!(id, rule, %error, "cannot record a webhook's attempt, so it will be made again");
        }
        match (sent, retry_after) {
            (Ok(()), _) => tracing::info!(id, rule, attempt, "webhook delivered"),
            (Err(cause), Some(_)) => tracing::warn!(id, rule, attempt, cause, "webhook failed, and will be retried"),
            (Err(cause), None) => {
                let subject = notice.subject.entries.to_string();
                tracing::error!(id, rule, subject, attempt, cause, "webhook dropped");
            }
        }
    }
}
