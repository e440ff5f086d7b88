//! Gives each limit and domain a small number, which indexes its counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ahash::AHashMap;
use parking_lot::Mutex;

use super::paths::{self, OTHER, Path};
use crate::decision::CALL_OVERRIDE;
use crate::descriptor::Printable;
use crate::limit::Algorithm;
use crate::rules::{Domain, Limit, Node, RuleSet, Step};

/// Limits and domains with a slot of their own. The rest share [`SHARED`].
pub(super) const MOST_SLOTS: usize = 10_000;
/// Rules with no more limits than this get their slots when loaded, so that their series start at zero. Among more,
/// slots go to the limits that calls reach.
const EAGER: usize = 1_000;
const SHARED: u32 = 1;

/// What a slot stands for. It outlives a reload that keeps all of this.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Name {
    /// The domain and the label.
    pub rule: (String, String),
    pub path: Path,
}

#[derive(Clone, Debug)]
pub(super) struct Owner {
    pub name: Arc<Name>,
    /// `None` for a domain, whose slot counts unmatched descriptors and overrides in calls.
    pub policy: Option<Policy>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Policy {
    /// Such as `10 per second`.
    pub limit: String,
    pub shadow: bool,
}

impl Owner {
    fn of_domain(domain: &Domain) -> Self {
        Self::unlisted(&domain.name, CALL_OVERRIDE)
    }

    fn unlisted(domain: &str, label: &str) -> Self {
        let path = paths::of_levels(domain, [(label.as_bytes(), &[][..])].into_iter());
        Self::new(domain, label, path, None)
    }

    fn of_limit<'a>(domain: &Domain, nodes: impl Iterator<Item = &'a Node> + Clone, limit: &Limit) -> Self {
        let amount = limit.amount;
        let text = match limit.algorithm.as_ref().map(|algorithm| (algorithm, algorithm.window())) {
            None => "unlimited".into(),
            Some((Algorithm::Balance { .. }, _)) => "balance".into(),
            Some((_, Some(window))) => format!("{amount} per {window}"),
            Some((_, None)) => format!("{amount} at once"),
        };
        let policy = Policy { limit: text, shadow: nodes.clone().last().is_some_and(|node| node.shadow_mode) };
        Self::new(&domain.name, &limit.label, paths::of_rule(&domain.name, nodes), Some(policy))
    }

    fn new(domain: &str, label: &str, path: Path, policy: Option<Policy>) -> Self {
        let rule = (Printable(domain.as_bytes()).to_string(), label.to_owned());
        Self { name: Arc::new(Name { rule, path }), policy }
    }
}

/// A call takes the lock only when it is the first to reach a limit, so nobody may hold it for long.
pub(super) struct Slots(Mutex<Registry>);

struct Registry {
    /// The slot, and the last load that had the name.
    by_name: AHashMap<Arc<Name>, (u32, u64)>,
    load: u64,
    /// Given up by the last load. Calls under the older rules may still count in them, so they rest until the next.
    resting: Vec<u32>,
    free: Vec<u32>,
    next: u32,
    news: Vec<(u32, Owner)>,
}

impl Slots {
    pub fn new() -> Self {
        Self(Mutex::new(Registry {
            by_name: AHashMap::with_capacity(MOST_SLOTS),
            load: 0,
            resting: Vec::new(),
            free: Vec::new(),
            next: SHARED + 1,
            news: vec![(SHARED, Owner::unlisted(OTHER, OTHER))],
        }))
    }

    pub fn of_domain(&self, domain: &Domain) -> u32 {
        match domain.statistics_slot.load(Relaxed) {
            0 => self.assign(&domain.statistics_slot, true, &|| Owner::of_domain(domain)),
            slot => slot,
        }
    }

    pub fn of_limit(&self, domain: &Domain, steps: &[Step<'_>], limit: &Limit) -> u32 {
        match limit.statistics_slot.load(Relaxed) {
            0 => {
                let owner = || Owner::of_limit(domain, steps.iter().filter_map(|step| step.node), limit);
                self.assign(&limit.statistics_slot, true, &owner)
            }
            slot => slot,
        }
    }

    /// Without `create`, a name that has no slot yet is left without.
    #[cold]
    fn assign(&self, cell: &AtomicU32, create: bool, owner: &dyn Fn() -> Owner) -> u32 {
        // Among very many rules, most first calls end here without naming their limit.
        if create && self.0.lock().by_name.len() >= MOST_SLOTS {
            cell.store(SHARED, Relaxed);
            return SHARED;
        }
        let owner = owner();
        let registry = &mut *self.0.lock();
        let slot = match registry.by_name.get(&owner.name) {
            Some((slot, _)) => *slot,
            None if !create => return 0,
            None if registry.by_name.len() >= MOST_SLOTS => SHARED,
            None => registry.free.pop().unwrap_or_else(|| {
                registry.next += 1;
                registry.next - 1
            }),
        };
        if slot != SHARED {
            registry.by_name.insert(Arc::clone(&owner.name), (slot, registry.load));
            registry.news.push((slot, owner));
        }
        cell.store(slot, Relaxed);
        slot
    }

    /// Hands the slots of the old rules on to new ones of the same name. Returns those that nothing inherited.
    pub fn load(&self, rules: &RuleSet) -> Vec<u32> {
        self.0.lock().load += 1;
        self.assign_all(rules, false);
        let gone: Vec<_> = {
            let registry = &mut *self.0.lock();
            let gone: Vec<_> = registry.by_name.extract_if(|_, (_, load)| *load != registry.load).collect();
            registry.free.append(&mut registry.resting);
            registry.resting.extend(gone.iter().map(|(_, (slot, _))| slot));
            gone
        };
        if rules.limit_count() + rules.domains().count() <= EAGER {
            self.assign_all(rules, true);
        }
        gone.into_iter().map(|(_, (slot, _))| slot).collect()
    }

    fn assign_all(&self, rules: &RuleSet, create: bool) {
        if !create && self.0.lock().by_name.is_empty() {
            return;
        }
        for domain in rules.domains() {
            self.assign(&domain.statistics_slot, create, &|| Owner::of_domain(domain));
            // Each node on the way down, with how many of its children are still to come.
            let mut trail: Vec<(&Node, usize)> = Vec::new();
            for node in domain.nodes() {
                while trail.pop_if(|(_, to_come)| *to_come == 0).is_some() {}
                if let Some((_, to_come)) = trail.last_mut() {
                    *to_come -= 1;
                }
                trail.push((node, node.children().len()));
                for limit in &node.limits {
                    let owner = || Owner::of_limit(domain, trail.iter().map(|(node, _)| *node), limit);
                    self.assign(&limit.statistics_slot, create, &owner);
                }
            }
        }
    }

    /// The slots given out or described anew since the last time.
    pub fn take_news(&self) -> Vec<(u32, Owner)> {
        std::mem::take(&mut self.0.lock().news)
    }
}
