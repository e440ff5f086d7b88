//! What the server tells of its calls, and asks for its figures.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use http::HeaderMap;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::counts::{Event, Method};
use super::recorder::{Batch, Context, Recorder};
use super::samples::fields;
use super::slots::Slots;
use super::totals::Totals;
use super::traces::{Open, Span, Tracer};
use super::{Settings, sketch};
use crate::clock::{Millis, SECOND};
use crate::decision::{Call, CallError, Decision, Settled};
use crate::net::Counters;
use crate::rules::RuleSet;
use crate::store::Store;

/// A thread times every call of a second up to this many, and then one in [`TIMED_ONE_IN`] on average.
const ALL_TIMED: u32 = 512;
const TIMED_ONE_IN: u32 = 32;

thread_local! {
    /// Threads are numbered as they first record, so each serving thread has a recorder to itself.
    static NUMBER: usize = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed)
    };
    /// The calls since the last one that was timed, and how many there should be.
    static UNTIMED: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

/// A call that is being decided.
pub struct Started {
    method: Method,
    /// When it began and how many calls it stands for, if it is one that is timed.
    timer: Option<(Instant, u32)>,
    span: Option<Box<Open>>,
}

#[repr(align(128))]
struct Aligned<T>(Mutex<T>);

struct Collector {
    totals: Totals,
    /// Empty, to be swapped for a thread's.
    spare: Box<Batch>,
    /// By the clock.
    second: u64,
}

pub struct Observer {
    /// A power of two of them.
    recorders: Box<[Aligned<Recorder>]>,
    context: Context,
    collector: Aligned<Collector>,
    refusal_lines: usize,
    tracer: Option<Tracer>,
    pub(super) started_at: Millis,
    pub(super) network: OnceLock<Counters>,
}

impl Observer {
    pub fn new(settings: &Settings, threads: usize, store: &dyn Store) -> Self {
        let (secret, now) = (store.secret(), store.now());
        let totals = Totals::sending(settings.statsd.is_some());
        let near_ratio = settings.near_limit_ratio;
        Self {
            recorders: (0..threads.next_power_of_two()).map(|_| Aligned(Mutex::new(Recorder::new()))).collect(),
            context: Context { slots: Slots::new(), near_ratio, secret, hasher: Default::default() },
            collector: Aligned(Mutex::new(Collector { totals, spare: Box::default(), second: now / SECOND })),
            refusal_lines: settings.refusal_lines,
            tracer: settings.traces.as_ref().map(|traces| Tracer::new(traces.sampling_rate)),
            started_at: now,
            network: OnceLock::new(),
        }
    }

    pub fn watch_network(&self, counters: Counters) {
        self.network.get_or_init(|| counters);
    }

    fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorders[NUMBER.with(|number| *number) & (self.recorders.len() - 1)].0.lock()
    }

    /// `headers` are those of the request, which may name a trace.
    pub fn start(&self, method: Method, headers: &HeaderMap) -> Started {
        let span = self.tracer.as_ref().and_then(|tracer| tracer.begin(headers));
        let (since, due) = UNTIMED.get();
        let timed = since >= due;
        UNTIMED.set((if timed { 0 } else { since + 1 }, due));
        Started { method, span, timer: timed.then(|| (Instant::now(), since + 1)) }
    }

    pub fn record(&self, started: Started, call: &Call<'_>, result: Result<&Decision<'_>, &CallError>) {
        let Started { method, timer, span } = started;
        if let Some((span, tracer)) = span.zip(self.tracer.as_ref())
            && !tracer.end(&span, method, call, result)
        {
            self.record_dropped_spans(1);
        }
        let recorder = &mut *self.recorder();
        recorder.calls = recorder.calls.saturating_add(1);
        recorder.batch.events[Event::of_result(result)] += 1;
        let timings = &mut recorder.batch.timings[method as usize];
        timings.calls += 1;
        if let Some((start, weight)) = timer {
            timings.observe(start.elapsed(), weight.into());
            let due = if recorder.calls < ALL_TIMED { 0 } else { fastrand::u32(..2 * TIMED_ONE_IN - 1) };
            UNTIMED.set((UNTIMED.get().0, due));
        }
        if let Ok(decision) = result {
            recorder.record(decision, &self.context);
        }
    }

    /// For a request that could not be made into a call.
    pub fn record_invalid(&self, unknown_domain: Option<&[u8]>) {
        let mut recorder = self.recorder();
        recorder.batch.events[Event::InvalidCall] += 1;
        unknown_domain.into_iter().for_each(|name| recorder.count_unknown_domain(name));
    }

    pub fn record_settlement(&self, settled: &Settled) {
        if !settled.repeated {
            let events = &mut self.recorder().batch.events;
            events[Event::HoldSettled] += 1;
            events[Event::HoldShortfall] = events[Event::HoldShortfall].saturating_add(settled.shortfall);
        }
    }

    /// The spans that have ended since the last time.
    pub fn take_spans(&self) -> Vec<Span> {
        self.tracer.as_ref().map_or_else(Vec::new, Tracer::take)
    }

    pub fn record_dropped_spans(&self, count: usize) {
        self.recorder().batch.events[Event::SpanDropped] += count as u64;
    }

    /// Call it before the rules are put in force. Like all that follows, it is too slow for a serving thread.
    pub fn rules_loaded(&self, rules: &RuleSet, now: Millis) {
        let mut totals = self.collect(now);
        let gone = self.context.slots.load(rules);
        self.context.slots.take_news().into_iter().for_each(|(slot, owner)| totals.adopt(slot, owner));
        totals.forget(&gone);
        let reloads = &mut totals.reloads;
        reloads.successes += 1;
        (reloads.loaded_at, reloads.error) = (now, None);
        (reloads.domains, reloads.limits) = (rules.domains().count(), rules.limit_count());
    }

    pub fn rules_refused(&self, error: &dyn std::fmt::Display, now: Millis) {
        let reloads = &mut self.collect(now).reloads;
        reloads.failures += 1;
        reloads.error = Some((now, error.to_string()));
    }

    /// Call it as each second begins. It ends the last one, and logs who was refused most in it.
    pub fn tick(&self, now: Millis) {
        let [refused, shadow_refused] = std::mem::take(&mut self.collect(now).unlogged);
        let mut lines = self.refusal_lines;
        for (sketch, message) in [(refused, "refused"), (shadow_refused, "would have refused")] {
            for (sample, count) in sketch::heaviest([&sketch], lines) {
                let [domain, _, rule, descriptor] = fields(sample);
                tracing::info!(domain, rule, descriptor, calls = count.calls(), "{message}");
                lines -= 1;
            }
        }
    }

    /// The totals, with every call that has been answered. Each thread is held only while two pointers are swapped.
    pub(super) fn collect(&self, now: Millis) -> MappedMutexGuard<'_, Totals> {
        MutexGuard::map(self.collector.0.lock(), |Collector { totals, spare, second }| {
            // Of two readers at the turn of a second, the one that read the clock first may come last.
            let passed = match now / SECOND {
                present if present + 1 < *second => 1,
                present => present.saturating_sub(*second),
            };
            for Aligned(recorder) in &self.recorders {
                let mut recorder = recorder.lock();
                std::mem::swap(&mut recorder.batch, spare);
                if passed > 0 {
                    recorder.begin_second();
                }
                drop(recorder);
                // After the swap, so that every slot in the batch is known.
                self.context.slots.take_news().into_iter().for_each(|(slot, owner)| totals.adopt(slot, owner));
                totals.absorb(spare, now);
            }
            if passed > 0 {
                *second = now / SECOND;
                totals.advance(passed);
            }
            totals
        })
    }
}
