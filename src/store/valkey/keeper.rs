//! The store's own thread. It connects and reconnects, and keeps the secret, the clock and the assignments current.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::assignments::Assignments;
use super::commit::Committer;
use super::connection::{Connection, POLL, Sentinel, Target};
use super::failure::{Failure, within};
use super::layout::{FORMAT, key_in};
use super::link::{Link, Session};
use super::options::Endpoint;
use super::settings;
use crate::clock::Millis;
use crate::store::Secret;

/// How often the server is asked for changes, or tried again.
const TICK: Duration = Duration::from_millis(200);
/// The longest that the start waits for assignments to load.
const LONGEST_START: Duration = Duration::from_secs(30);
const SLOW_WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct KeeperThread {
    link: Arc<Link>,
    stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl KeeperThread {
    /// Returns once the assignments are loaded, or the first attempt to connect has failed.
    pub fn start(link: &Arc<Link>) -> Result<Self, Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::Thread)?;
        let (starting, started) = mpsc::channel();
        let stopping = Arc::default();
        let keeper = Keeper {
            link: Arc::clone(link),
            stopping: Arc::clone(&stopping),
            starting: Some(starting),
            committer: Committer::new(),
            assignments: Assignments::new(),
            seen: None,
            checked_settings: false,
            warned_slow: None,
        };
        let thread = thread::Builder::new().name("cupo-valkey".into()).spawn(move || {
            runtime.block_on(keeper.run());
            // A name lookup may still be blocking.
            runtime.shutdown_background();
        });
        let thread = thread.map_err(Failure::Thread)?;
        _ = started.recv_timeout(LONGEST_START);
        Ok(Self { link: Arc::clone(link), stopping, thread })
    }

    /// The thread first reverses what spends it can. The handle tells when it has ended.
    pub fn stop(self) -> JoinHandle<()> {
        self.stopping.store(true, Relaxed);
        self.link.wake.notify_one();
        self.thread
    }
}

/// How far the feed has been read.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FeedPosition {
    /// Differs after the server has lost its data.
    life: u64,
    changes: u64,
}

struct Keeper {
    link: Arc<Link>,
    stopping: Arc<AtomicBool>,
    /// Dropped to let the start go on.
    starting: Option<mpsc::Sender<()>>,
    committer: Committer,
    assignments: Assignments,
    seen: Option<FeedPosition>,
    checked_settings: bool,
    warned_slow: Option<Instant>,
}

impl Keeper {
    async fn run(mut self) {
        while !self.stopping.load(Relaxed) {
            let began = Instant::now();
            match self.connect().await {
                Ok((session, master)) => {
                    self.link.resume(Arc::clone(&session));
                    let watch = master.map(|master| tokio::spawn(watch(self.link.clone(), session.clone(), master)));
                    if let Err(failure) = self.tend(&session).await {
                        self.link.trip(Some(&session), &failure);
                    }
                    watch.inspect(|watch| watch.abort());
                }
                Err(failure) => self.link.trip(None, &failure),
            }
            self.starting = None;
            if !self.stopping.load(Relaxed) {
                sleep(TICK.saturating_sub(began.elapsed())).await;
            }
        }
        self.link.session.store(None);
    }

    async fn connect(&mut self) -> Result<(Arc<Session>, Option<Endpoint>), Failure> {
        let (target, master) = Target::find(&self.link.options).await?;
        let mut connection = target.connect().await?;
        // A new master may lack changes that the old one had.
        self.seen = None;
        self.poll(&mut connection).await?;
        // Before any call, so that a caller's retry finds its failed spend gone.
        self.link.reversals.work_off(&self.link, &connection, &mut self.committer).await?;
        Ok((Arc::new(Session { target, connection }), master))
    }

    /// Returns when the session has been given up or the store is closing.
    async fn tend(&mut self, session: &Arc<Session>) -> Result<(), Failure> {
        let mut connection = session.connection.clone();
        if !std::mem::replace(&mut self.checked_settings, true) {
            settings::warn_of_risks(&self.link, &mut connection).await;
        }
        loop {
            if self.assignments.refresh(&self.link, &mut connection, Instant::now() + TICK).await? {
                self.starting = None;
                _ = timeout(TICK, self.link.wake.notified()).await;
            }
            if !self.link.is_current(session) {
                return Ok(());
            }
            let stopping = self.stopping.load(Relaxed);
            self.link.reversals.work_off(&self.link, &connection, &mut self.committer).await?;
            if stopping {
                return Ok(());
            }
            self.warn_if_slow();
            self.poll(&mut connection).await?;
        }
    }

    async fn poll(&mut self, connection: &mut Connection) -> Result<(), Failure> {
        let link = &self.link;
        let (own_secret, new_life) = (**link.secret.load(), fastrand::u64(..));
        let seen = self.seen.map(|seen| seen.changes.to_string()).unwrap_or_default();
        let poll = connection.run(&POLL, |command| {
            command.arg(2).arg(link.layout.meta()).arg(link.layout.feed());
            command.arg(&own_secret.0[..]).arg(FORMAT).arg(new_life).arg(&seen);
        });
        let asked = link.clock.now();
        let (secret, format, life, changes, changed, time): (Vec<u8>, u32, u64, u64, Vec<String>, Millis) =
            within(link.patience(), async { Ok(poll.await?) }).await?;
        if format != FORMAT {
            return Err(Failure::OtherFormat(format));
        }
        link.clock.follow(time, asked);
        let secret = Secret(secret.try_into().map_err(|_| Failure::BadReply)?);
        if secret != own_secret {
            link.secret.store(Arc::new(secret));
        }

        if self.seen.is_some_and(|seen| seen.life != life) {
            tracing::warn!("the store has lost its data: counts start again, and balances and overrides are gone");
        }
        let expected = self.seen.map(|seen| FeedPosition { changes: seen.changes + changed.len() as u64, ..seen });
        self.seen = Some(FeedPosition { life, changes });
        self.assignments.note_changed(changed.iter().filter_map(|name| key_in(name)));
        if self.seen != expected {
            self.assignments.start_reload(link);
        }
        Ok(())
    }

    fn warn_if_slow(&mut self) {
        if self.link.is_slow() && self.warned_slow.is_none_or(|at| at.elapsed() > SLOW_WARNING_INTERVAL) {
            self.warned_slow = Some(Instant::now());
            let timeout = self.link.options.timeout;
            tracing::warn!(?timeout, "the store was too slow for some calls, so on_store_failure answered them");
        }
    }
}

/// Ends the session when Sentinel names another master. The old one may go on taking writes that will be lost.
async fn watch(link: Arc<Link>, session: Arc<Session>, master: Endpoint) {
    loop {
        if let Ok((mut sentinel, named)) = Sentinel::first_to_answer(&link.options).await {
            let mut named = Ok(named);
            while named.as_ref().is_ok_and(|named| *named == master) {
                sleep(TICK).await;
                named = sentinel.master().await;
            }
            if named.is_ok() {
                return link.trip(Some(&session), &Failure::NewMaster);
            }
        }
        sleep(TICK).await;
    }
}
