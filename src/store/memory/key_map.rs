//! A hash table in which a key's place follows from the key alone, so that it can be prefetched.
//!
//! A general table must read its index before it knows where an entry lies: two cache misses, one after the other.
//! This one probes linearly, and keeps no mark of what was removed.

use prefetch_index::prefetch_index;

use crate::store::Key;

const FEWEST_PLACES: usize = 8;

pub(super) struct KeyMap<V> {
    /// At most four fifths full. No empty place lies between an entry and its home.
    places: Box<[Option<(Key, V)>]>,
    len: u32,
    /// Odd, and different for each map. Keys saved in one map's order would otherwise pile up in the next.
    scatter: u32,
}

pub(super) enum Entry<'a, V> {
    Occupied(&'a mut V),
    Vacant(Vacancy<'a, V>),
}

pub(super) struct Vacancy<'a, V> {
    map: &'a mut KeyMap<V>,
    key: Key,
    place: usize,
}

impl<V> Vacancy<'_, V> {
    pub fn fill(self, value: V) {
        let Self { map, key, mut place } = self;
        map.len += 1;
        if map.len() * 5 > map.places.len() * 4 {
            map.resize();
            place = map.place_of(key);
        }
        map.places[place] = Some((key, value));
    }
}

impl<V> Default for KeyMap<V> {
    fn default() -> Self {
        Self { places: Box::default(), len: 0, scatter: fastrand::u32(..) | 1 }
    }
}

impl<V> KeyMap<V> {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Keys are keyed digests, so their low half is a hash already, and one that no caller can steer.
    fn home(&self, key: Key) -> usize {
        ((u128::from(key.low.wrapping_mul(self.scatter.into())) * self.places.len() as u128) >> 64) as usize
    }

    fn after(&self, place: usize) -> usize {
        if place + 1 == self.places.len() { 0 } else { place + 1 }
    }

    /// The key's place, or the empty one that it would take. In a map with no places, that is past the end.
    fn place_of(&self, key: Key) -> usize {
        let mut place = self.home(key);
        while let Some(Some((other, _))) = self.places.get(place)
            && *other != key
        {
            place = self.after(place);
        }
        place
    }

    /// Starts to load the places that a search is likely to read, and does not wait for them.
    pub fn prefetch(&self, key: Key) {
        let home = self.home(key);
        [0, 2, 4, 6].into_iter().for_each(|ahead| prefetch_index(&self.places, home + ahead));
    }

    pub fn get(&self, key: Key) -> Option<&V> {
        self.places.get(self.place_of(key))?.as_ref().map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut V> {
        self.places.get_mut(self.place_of(key))?.as_mut().map(|(_, value)| value)
    }

    pub fn entry(&mut self, key: Key) -> Entry<'_, V> {
        let place = self.place_of(key);
        if self.places.get(place).is_none_or(Option::is_none) {
            return Entry::Vacant(Vacancy { map: self, key, place });
        }
        Entry::Occupied(&mut self.places[place].as_mut().expect("checked above").1)
    }

    pub fn remove(&mut self, key: Key) {
        let place = self.place_of(key);
        if self.places.get(place).is_some_and(Option::is_some) {
            self.remove_at(place);
        }
    }

    /// Moves back each later entry that a search could no longer reach across the gap.
    fn remove_at(&mut self, mut gap: usize) {
        self.places[gap] = None;
        self.len -= 1;
        let mut place = self.after(gap);
        while let Some((key, _)) = self.places[place] {
            let steps_from = |start: usize| place.wrapping_sub(start);
            if steps_from(self.home(key)) >= steps_from(gap) {
                self.places.swap(gap, place);
                gap = place;
            }
            place = self.after(place);
        }
    }

    /// Also gives back memory if little is left. `keep` may be asked twice about an entry that it keeps.
    pub fn retain(&mut self, mut keep: impl FnMut(&V) -> bool) {
        for place in 0..self.places.len() {
            while self.places[place].as_ref().is_some_and(|(_, value)| !keep(value)) {
                self.remove_at(place);
            }
        }
        if self.len() * 5 < self.places.len() {
            self.resize();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &V)> {
        self.places.iter().flatten().map(|(key, value)| (*key, value))
    }

    /// Leaves room for half as many entries again.
    #[cold]
    fn resize(&mut self) {
        let size = if self.len == 0 { 0 } else { FEWEST_PLACES.max(self.len() * 15 / 8) };
        let old = std::mem::replace(&mut self.places, (0..size).map(|_| None).collect());
        for (key, value) in old.into_iter().flatten() {
            self.places[self.place_of(key)] = Some((key, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn set<V>(map: &mut KeyMap<V>, key: Key, value: V) {
        match map.entry(key) {
            Entry::Occupied(old) => *old = value,
            Entry::Vacant(vacancy) => vacancy.fill(value),
        }
    }

    #[test]
    fn it_holds_what_a_plain_map_holds() {
        for seed in 0..200 {
            fastrand::seed(seed);
            // Few hashes among many keys make long runs, some of which wrap around the end.
            let hashes: Vec<_> = (0..fastrand::usize(1..100)).map(|_| fastrand::u64(..)).collect();
            let keys: Vec<_> = (0..100).map(|high| Key { high, low: *fastrand::choice(&hashes).unwrap() }).collect();
            let (mut map, mut model) = (KeyMap::default(), BTreeMap::new());
            for step in 0..500_u32 {
                let key = *fastrand::choice(&keys).unwrap();
                assert_eq!(map.get(key), model.get(&key), "seed {seed}");
                match fastrand::u8(..100) {
                    0..70 => {
                        set(&mut map, key, step);
                        model.insert(key, step);
                    }
                    70..98 => {
                        map.remove(key);
                        model.remove(&key);
                    }
                    _ => {
                        let divisor = fastrand::u32(2..20);
                        map.retain(|value| value % divisor == 0);
                        model.retain(|_, value| *value % divisor == 0);
                    }
                }
                assert_eq!(map.len(), model.len(), "seed {seed}");
            }
            assert_eq!(map.iter().map(|(key, value)| (key, *value)).collect::<BTreeMap<_, _>>(), model, "seed {seed}");
        }
    }

    fn filled(keys: impl Iterator<Item = Key>) -> KeyMap<()> {
        let mut map = KeyMap::default();
        keys.for_each(|key| set(&mut map, key, ()));
        map
    }

    #[test]
    fn keys_restored_in_their_saved_order_lie_near_their_homes() {
        fastrand::seed(1);
        let saved = filled((0..20_000).map(|high| Key { high, low: fastrand::u64(..) }));
        let restored = filled(saved.iter().map(|(key, ())| key).take(2000));
        let steps = |key| (restored.place_of(key) + restored.places.len() - restored.home(key)) % restored.places.len();
        assert!(restored.iter().map(|(key, ())| steps(key)).sum::<usize>() < 3 * restored.len());
    }

    #[test]
    fn an_emptied_map_gives_back_its_memory() {
        fastrand::seed(1);
        let mut map = filled((0..1000).map(|high| Key { high, low: fastrand::u64(..) }));
        map.retain(|()| false);
        assert_eq!((map.len(), map.places.len()), (0, 0));
    }
}
