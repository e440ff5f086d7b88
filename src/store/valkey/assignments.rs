//! Keeps every override and plan in the mirror, where calls read them.

use std::time::{Duration, Instant};

use ahash::AHashSet;

use super::connection::Connection;
use super::failure::Failure;
use super::link::Link;
use super::listing::{self, MOST_READ};
use crate::store::{Class, Key, PINNED, Record, Stored};

/// A reload also takes expired overrides out of the index.
const RELOAD_INTERVAL: Duration = Duration::from_secs(3600);

/// Reading all assignments again, a page at a time.
struct Reload {
    after: Option<Key>,
    /// Those in the mirror that no page has shown yet.
    unseen: AHashSet<Key>,
}

pub(super) struct Assignments {
    /// Those that have changed, or may have.
    stale: AHashSet<Key>,
    reload: Option<Reload>,
    reloaded: Instant,
}

impl Assignments {
    pub fn new() -> Self {
        Self { stale: AHashSet::new(), reload: None, reloaded: Instant::now() }
    }

    pub fn note_changed(&mut self, keys: impl Iterator<Item = Key>) {
        self.stale.extend(keys);
    }

    pub fn start_reload(&mut self, link: &Link) {
        let mut unseen = AHashSet::new();
        for shard in 0..link.table.shard_count() {
            link.table.show_live(shard, &[Class::Assignment], |key, _: &Record, _, _| _ = unseen.insert(key));
        }
        (self.reload, self.reloaded) = (Some(Reload { after: None, unseen }), Instant::now());
    }

    /// Reads what changed, then goes on reloading until `until`. Returns whether the mirror is complete.
    pub async fn refresh(&mut self, link: &Link, connection: &mut Connection, until: Instant) -> Result<bool, Failure> {
        if self.reloaded.elapsed() > RELOAD_INTERVAL {
            self.start_reload(link);
        }
        loop {
            self.stale.extend(link.own_assignments.lock().drain());
            for keys in Vec::from_iter(std::mem::take(&mut self.stale)).chunks(MOST_READ) {
                restore(link, listing::read(link, connection, keys).await?);
            }
            let Some(reload) = &mut self.reload else { return Ok(true) };
            if Instant::now() >= until {
                return Ok(false);
            }
            let page = listing::page(link, connection, Class::Assignment, reload.after, MOST_READ).await?;
            page.records.iter().for_each(|(key, _)| _ = reload.unseen.remove(key));
            restore(link, page.records);
            reload.after = page.last;
            if let Some(finished) = self.reload.take_if(|reload| reload.after.is_none()) {
                self.stale = finished.unseen;
            }
        }
    }
}

/// What this replica wrote during the read may be newer than what was read, so it stays until the next.
fn restore(link: &Link, records: Vec<(Key, Stored)>) {
    let (own, now) = (link.own_assignments.lock(), link.table.now());
    for (key, stored) in records.into_iter().filter(|(key, _)| !own.contains(key)) {
        link.table.restore(key, Stored { heat: PINNED, ..stored }, now);
    }
}
