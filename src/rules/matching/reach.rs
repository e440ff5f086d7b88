//! Which limits a descriptor can meet, given only some of its entries.

use smallvec::SmallVec;

use super::keys::{MatchBy, Reading};
use super::{Level, address};
use crate::descriptor::Entries;
use crate::rules::{Domain, Limit, Node};

type Known<'a> = (&'a [u8], Reading<'a>);

impl Domain {
    /// Whether some descriptor that contains all of `entries`, in any order, meets a limit that is `wanted`.
    pub fn can_meet(&self, entries: &Entries, wanted: &dyn Fn(&Limit) -> bool) -> bool {
        let known = entries.iter().map(|entry| (entry.key, self.key_type(entry.key).read(entry.value)));
        let known: SmallVec<[Known<'_>; 2]> = known.collect();
        search(&self.root, &known.iter().collect::<SmallVec<[_; 4]>>(), wanted)
    }

    /// The first `most` descriptors that meet a limit that is `wanted`, as `key=...,key=value`.
    pub fn descriptors_meeting(&self, wanted: &dyn Fn(&Limit) -> bool, most: usize) -> Vec<String> {
        let (mut found, mut path) = (Vec::new(), Vec::<&Node>::new());
        let mut levels = vec![self.root.nodes.iter()];
        while let Some(level) = levels.last_mut().filter(|_| found.len() < most) {
            let Some(node) = level.next() else {
                levels.pop();
                path.pop();
                continue;
            };
            path.push(node);
            levels.push(node.children().iter());
            if node.limits.iter().any(wanted) {
                let show = |node: &&Node| format!("{node}{}", if node.value.is_empty() { "=..." } else { "" });
                found.push(path.iter().map(show).collect::<Vec<_>>().join(","));
            }
        }
        found
    }
}

fn search(level: &Level, left: &[&Known<'_>], wanted: &dyn Fn(&Limit) -> bool) -> bool {
    let enter = |node: &Node, taken: Option<usize>| {
        let others = left.iter().enumerate().filter(|(position, _)| Some(*position) != taken);
        let left: SmallVec<[_; 4]> = others.map(|(_, known)| *known).collect();
        (left.is_empty() && node.limits.iter().any(wanted))
            || node.children.as_ref().is_some_and(|level| search(level, &left, wanted))
    };
    // A pattern's own text finds its rule, but calls carry the values that it stands for.
    let find = |(key, reading): &&Known<'_>| {
        level.find(key, reading).filter(|node| !node.value.contains('*') || node.value.as_bytes() != &*reading.value)
    };
    let found: SmallVec<[_; 4]> = left.iter().map(find).collect();
    let is_found = |node: &Node| found.iter().flatten().any(|found| std::ptr::eq(*found, node));
    let mut others = level.nodes.iter().filter(|node| !is_found(node));
    found.iter().enumerate().any(|(position, node)| node.is_some_and(|node| enter(node, Some(position))))
        || others.any(|node| enter(node, left.iter().position(|known| lies_in_group(node, known))))
}

/// An address stands for its whole group, which may hold smaller blocks that have rules.
fn lies_in_group(node: &Node, (key, reading): &Known<'_>) -> bool {
    let block = |text: &[u8]| address::parse_block(str::from_utf8(text).ok()?).ok();
    matches!(reading.match_by, MatchBy::Address(_))
        && node.key.as_bytes() == *key
        && block(&reading.value).zip(block(node.value.as_bytes())).is_some_and(|(group, own)| group.contains(&own))
}
