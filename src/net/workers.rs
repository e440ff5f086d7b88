//! The threads that serve connections.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{self, LocalOptions};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::budget::Pool;
use super::connection::Accepted;
use super::counters::{Counters, Event, ThreadCounters};
use super::session::Stopping;
use super::{Handler, Listener, ServeOptions};

/// The pause after a failed accept. The connection waits in the backlog meanwhile.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(20);
/// The least time between one listener's warnings.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Makes, on a worker's thread, a task that stays there.
type Job = Box<dyn FnOnce() -> Pin<Box<dyn Future<Output = ()>>> + Send>;

/// Threads with a single-threaded runtime each. Dropping this closes every connection at once.
pub struct Workers {
    workers: Vec<Worker>,
    threads: Vec<(watch::Sender<Option<Duration>>, JoinHandle<()>)>,
    counters: Counters,
}

#[derive(Clone)]
struct Worker {
    /// Bounded by the listeners' connection limits.
    jobs: mpsc::UnboundedSender<Job>,
    stopping: Stopping,
    counters: Arc<ThreadCounters>,
}

impl Worker {
    fn spawn<F: Future<Output = ()> + 'static>(&self, task: impl FnOnce() -> F + Send + 'static) {
        // A worker that has stopped drops the job, which closes its socket.
        let _ = self.jobs.send(Box::new(|| Box::pin(task())));
    }
}

impl Workers {
    /// Starts the threads (at least one), and raises the process's limit on open files as far as it may go.
    pub fn start(threads: usize) -> io::Result<Self> {
        raise_open_file_limit();
        let count = threads.max(1);
        let mut this = Self { workers: Vec::new(), threads: Vec::new(), counters: Counters::new(count) };
        for index in 0..count {
            let (jobs, inbox) = mpsc::unbounded_channel();
            let (stop, stopping) = Stopping::channel();
            this.workers.push(Worker { jobs, stopping: stopping.clone(), counters: this.counters.of_thread(index) });
            let (report, started) = std::sync::mpsc::channel();
            let thread = thread::Builder::new().name(format!("cupo-net-{index}")).spawn(move || {
                match runtime::Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
                    Ok(runtime) => {
                        drop(report);
                        runtime.block_on(run_jobs(inbox, stopping));
                    }
                    Err(error) => drop(report.send(error)),
                }
            })?;
            this.threads.push((stop, thread));
            if let Ok(error) = started.recv() {
                return Err(error);
            }
        }
        Ok(this)
    }

    pub fn counters(&self) -> Counters {
        self.counters.clone()
    }

    /// Serves `listener` in the background until shutdown.
    pub fn serve<H: Handler>(&self, listener: Listener, options: ServeOptions, handler: H) {
        let handler = Arc::new(handler);
        self.serve_per_thread(listener, options, |_| Arc::clone(&handler));
    }

    /// Like [`Self::serve`], with a handler made for each thread from its index.
    ///
    /// A generated tonic server updates its reference count in every call, so threads that share one slow each other.
    pub fn serve_per_thread<H: Handler>(
        &self,
        listener: Listener,
        options: ServeOptions,
        mut handler: impl FnMut(usize) -> H,
    ) {
        let lanes = self.workers.iter().enumerate().map(|(index, worker)| Lane {
            worker: worker.clone(),
            handler: Arc::new(handler(index)),
            open: Arc::default(),
        });
        let acceptor = Acceptor {
            lanes: lanes.collect(),
            pool: Pool::new(options.limits.max_buffered_bytes),
            options,
            warned: None,
        };
        let stopping = self.workers[0].stopping.clone();
        self.workers[0].spawn(|| async move {
            tokio::select! {
                () = acceptor.run(listener) => {}
                _ = stopping.wait() => {}
            }
        });
    }

    /// Stops accepting, asks clients to leave, and gives open calls `grace` to finish. Blocks until the threads end.
    pub fn shutdown(mut self, grace: Duration) {
        self.stop(grace);
    }

    fn stop(&mut self, grace: Duration) {
        for (stop, _) in &self.threads {
            stop.send_replace(Some(grace));
        }
        for (_, thread) in self.threads.drain(..) {
            if thread.join().is_err() {
                tracing::error!("a network thread panicked");
            }
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}

fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

async fn run_jobs(mut inbox: mpsc::UnboundedReceiver<Job>, stopping: Stopping) {
    let mut tasks = JoinSet::new();
    let mut stop = std::pin::pin!(stopping.wait());
    let grace = loop {
        tokio::select! {
            biased;
            Some(_) = tasks.join_next() => {}
            Some(job) = inbox.recv() => drop(tasks.spawn_local(job())),
            grace = &mut stop => break grace,
        }
    };
    drop(inbox);
    if timeout(grace, async { while tasks.join_next().await.is_some() {} }).await.is_err() {
        tracing::debug!(connections = tasks.len(), "closing connections that outlasted the grace period");
    }
}

/// One listener's place on one worker.
struct Lane<H> {
    worker: Worker,
    handler: Arc<H>,
    open: Arc<AtomicUsize>,
}

/// Counts a connection as open until dropped.
struct OpenConnection {
    open: Arc<AtomicUsize>,
    counters: Arc<ThreadCounters>,
}

impl OpenConnection {
    fn on<H>(lane: &Lane<H>) -> Self {
        lane.open.fetch_add(1, Relaxed);
        lane.worker.counters.count(Event::ConnectionOpened);
        Self { open: Arc::clone(&lane.open), counters: Arc::clone(&lane.worker.counters) }
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.open.fetch_sub(1, Relaxed);
        self.counters.count(Event::ConnectionClosed);
    }
}

/// Gives each of a listener's connections to the worker that has the fewest of them. Runs on the first worker.
struct Acceptor<H> {
    lanes: Vec<Lane<H>>,
    options: ServeOptions,
    pool: Arc<Pool>,
    warned: Option<Instant>,
}

impl<H: Handler> Acceptor<H> {
    async fn run(mut self, listener: Listener) {
        let address = listener.address().clone();
        let listener = match listener.register() {
            Ok(listener) => listener,
            Err(error) => return tracing::error!(%address, %error, "cannot wait for connections"),
        };
        loop {
            match listener.accept().await {
                Ok(_) if self.is_full() => {
                    if self.note(Event::ConnectionRefused) {
                        let limit = self.options.limits.max_connections;
                        tracing::warn!(%address, limit, "refusing connections: too many are open");
                    }
                }
                Ok((socket, remote)) => self.dispatch(socket, remote),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.note(Event::AcceptFailed) {
                        tracing::warn!(%address, %error, "cannot accept connections for now; open ones are served");
                    }
                    sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
    }

    fn is_full(&self) -> bool {
        self.lanes.iter().map(|lane| lane.open.load(Relaxed)).sum::<usize>() >= self.options.limits.max_connections
    }

    /// Counts a problem, and says whether it is time to log one again.
    fn note(&mut self, event: Event) -> bool {
        self.lanes[0].worker.counters.count(event);
        let due = self.warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
        if due {
            self.warned = Some(Instant::now());
        }
        due
    }

    fn dispatch(&self, socket: socket2::Socket, remote: Option<std::net::SocketAddr>) {
        let lane = self.lanes.iter().min_by_key(|lane| lane.open.load(Relaxed)).expect("there is at least one worker");
        let open = OpenConnection::on(lane);
        let handler = Arc::clone(&lane.handler);
        let accepted = Accepted {
            socket,
            remote,
            options: self.options.clone(),
            pool: Arc::clone(&self.pool),
            counters: Arc::clone(&lane.worker.counters),
            stopping: lane.worker.stopping.clone(),
        };
        lane.worker.spawn(|| async move {
            accepted.serve(handler).await;
            drop(open);
        });
    }
}
