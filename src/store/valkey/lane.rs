//! Gathers one runtime's transactions into batches. Each runtime has its own lane and connection, so that a call
//! wakes no other thread.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::batch::Spend;
use super::commit::Committer;
use super::connection::Connection;
use super::failure::Failure;
use super::link::{Link, Session};
use crate::store::{StoreError, Transaction};

const MOST_WAITING: usize = 16_384;
/// A larger batch saves no more on each record.
const USUAL_RECORDS: usize = 128;
/// Under a backlog a batch grows to this, which keeps the server for a millisecond or two.
const MOST_RECORDS: usize = 512;
/// A batch that has been out for this many timeouts shows that new calls need not wait.
const TIMEOUTS_UNTIL_STALLED: u32 = 3;
/// An idle connection is closed before a server or firewall closes it unseen.
const IDLE: Duration = Duration::from_secs(5);

type Outcome = Result<Box<dyn Transaction>, StoreError>;

struct Job {
    transaction: Box<dyn Transaction>,
    caller: Caller,
}

struct Caller {
    reply: oneshot::Sender<Outcome>,
    deadline: Instant,
}

#[derive(Clone)]
pub(super) struct Lane {
    pub runtime: runtime::Id,
    jobs: mpsc::Sender<Job>,
    /// When the batch that is out was begun.
    busy_since: Arc<Mutex<Option<Instant>>>,
}

impl Lane {
    pub fn start(link: Arc<Link>, runtime: &Handle) -> Self {
        let (jobs, inbox) = mpsc::channel(MOST_WAITING);
        let busy_since = Arc::default();
        let worker =
            Worker { link, inbox, busy_since: Arc::clone(&busy_since), committer: Committer::new(), own: None };
        runtime.spawn(worker.run());
        Self { runtime: runtime.id(), jobs, busy_since }
    }

    pub fn has_ended(&self) -> bool {
        self.jobs.is_closed()
    }

    /// Queues a copy of the transaction. The admin service's may wait longer than a call's.
    pub fn submit(
        &self,
        link: &Arc<Link>,
        transaction: &dyn Transaction,
    ) -> Result<impl Future<Output = Outcome> + use<>, StoreError> {
        let now = Instant::now();
        let privileged = transaction.wanted().iter().any(|wanted| wanted.privileged);
        let wait = if privileged { 2 * link.patience() } else { link.options.timeout };
        if self.busy_since.lock().is_some_and(|since| now > since + wait * TIMEOUTS_UNTIL_STALLED) {
            return Err(link.too_slow());
        }
        let ((reply, mut outcome), deadline) = (oneshot::channel(), now + wait);
        let job = Job { transaction: transaction.boxed_clone(), caller: Caller { reply, deadline } };
        self.jobs.try_send(job).map_err(|_| link.too_slow())?;
        let link = Arc::clone(link);
        Ok(async move {
            if let Ok(outcome) = timeout_at(deadline, &mut outcome).await {
                return outcome.unwrap_or_else(|_| Err(link.unreachable()));
            }
            // If it was this process that was held up, the reply is in the socket by now.
            tokio::task::yield_now().await;
            outcome.close();
            outcome.try_recv().unwrap_or_else(|_| Err(link.too_slow()))
        })
    }
}

/// The lane's own connection to a session's server.
enum Own {
    Connecting(JoinHandle<Result<Connection, Failure>>),
    Ready(Connection),
    /// The keeper's connection serves, which is slower but as right.
    Refused,
}

struct Worker {
    link: Arc<Link>,
    inbox: mpsc::Receiver<Job>,
    busy_since: Arc<Mutex<Option<Instant>>>,
    committer: Committer,
    own: Option<(Arc<Session>, Own)>,
}

impl Worker {
    async fn run(mut self) {
        let link = Arc::clone(&self.link);
        let mut finished: Option<Gathered> = None;
        loop {
            if self.inbox.is_empty()
                && let Some(finished) = finished.take()
            {
                finished.deliver(&link);
            }
            let Some(first) = self.next_job().await else { return };
            let mut next = self.gather(first);
            // The next batch leaves first, so that the server works on it while the last one's calls are answered.
            let deliver = async {
                if let Some(finished) = finished.take() {
                    tokio::task::yield_now().await;
                    finished.deliver(&link);
                }
            };
            match tokio::join!(biased; self.commit(&mut next), deliver) {
                (Ok(()), ()) => finished = Some(next),
                (Err(error), ()) => {
                    next.callers.into_iter().for_each(|caller| _ = caller.reply.send(Err(error.clone())))
                }
            }
        }
    }

    /// A backlog goes in two halves, so that this thread and the server each have one to work on.
    fn gather(&mut self, first: Job) -> Gathered {
        let (mut gathered, mut records) = (Gathered::default(), 0);
        let half = self.inbox.len() / 2;
        let mut next = Some(first);
        while let Some(Job { transaction, caller }) = next {
            if !caller.reply.is_closed() {
                records += transaction.wanted().len();
                gathered.transactions.push(transaction);
                gathered.callers.push(caller);
            }
            let full = records >= if gathered.callers.len() > half { USUAL_RECORDS } else { MOST_RECORDS };
            next = if full { None } else { self.inbox.try_recv().ok() };
        }
        gathered
    }

    async fn next_job(&mut self) -> Option<Job> {
        if let Ok(job) = timeout(IDLE, self.inbox.recv()).await {
            return job;
        }
        self.own = None;
        self.inbox.recv().await
    }

    async fn commit(&mut self, gathered: &mut Gathered) -> Result<(), StoreError> {
        let session = self.link.session.load_full().ok_or_else(|| self.link.unreachable())?;
        let connection = self.connection(&session);
        *self.busy_since.lock() = Some(Instant::now());
        let outcome = self.committer.commit(&self.link, &connection, &mut gathered.transactions).await;
        *self.busy_since.lock() = None;
        if let Err(failure) = outcome {
            self.own = None;
            self.link.reversals.add_doubt(self.committer.abandon());
            self.link.trip(Some(&session), &failure);
            return Err((&failure).into());
        }
        let batch = &mut self.committer.batch;
        for position in &batch.idle_refusals {
            self.link.refusals.confirm(gathered.transactions[*position].wanted(), batch.now);
        }
        gathered.spends = std::mem::take(&mut batch.spends);
        Ok(())
    }

    /// The keeper's connection serves until the lane has its own, so no call waits for a handshake.
    fn connection(&mut self, session: &Arc<Session>) -> Connection {
        self.own.take_if(|(made_for, _)| !Arc::ptr_eq(made_for, session));
        let (_, own) = self.own.get_or_insert_with(|| {
            let target = session.target.clone();
            (Arc::clone(session), Own::Connecting(tokio::spawn(async move { target.connect().await })))
        });
        if let Own::Connecting(connecting) = own
            && let Some(connected) = connecting.now_or_never()
        {
            *own = if let Ok(Ok(connection)) = connected { Own::Ready(connection) } else { Own::Refused };
        }
        if let Own::Ready(connection) = own { connection.clone() } else { session.connection.clone() }
    }
}

/// The jobs of one batch.
#[derive(Default)]
struct Gathered {
    transactions: Vec<Box<dyn Transaction>>,
    callers: Vec<Caller>,
    /// Once it is committed, by the position of the transaction.
    spends: Vec<(usize, Spend)>,
}

impl Gathered {
    fn deliver(self, link: &Link) {
        let mut timed_out = Vec::new();
        for (position, (transaction, caller)) in self.transactions.into_iter().zip(self.callers).enumerate() {
            // A caller that left before its deadline was dropped by a gateway, which then let the request through.
            if caller.reply.send(Ok(transaction)).is_err() && Instant::now() >= caller.deadline {
                timed_out.push(position);
            }
        }
        if !timed_out.is_empty() {
            link.count_late_batch();
            let spends = self.spends.into_iter().filter(|(position, _)| timed_out.binary_search(position).is_ok());
            link.reversals.add(spends.map(|(_, spend)| spend));
            link.wake.notify_one();
        }
    }
}
