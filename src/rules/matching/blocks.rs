//! Longest-prefix lookup among CIDR blocks.

use std::cmp::Reverse;
use std::hash::Hash;
use std::ops::BitAnd;

use ahash::AHashMap;
use ipnet::IpNet;

#[derive(Debug, Default, PartialEq)]
pub struct Blocks<T> {
    ipv4: Family<u32, T>,
    ipv6: Family<u128, T>,
}

impl<T: Copy> Blocks<T> {
    /// `block` has no bits set past its prefix. Returns what it held before.
    pub fn insert(&mut self, block: IpNet, value: T) -> Option<T> {
        match block {
            IpNet::V4(block) => self.ipv4.insert(block.netmask().to_bits(), block.addr().to_bits(), value),
            IpNet::V6(block) => self.ipv6.insert(block.netmask().to_bits(), block.addr().to_bits(), value),
        }
    }

    /// Among those that hold all of an address or block.
    pub fn longest(&self, inner: impl Into<IpNet>) -> Option<T> {
        match inner.into() {
            IpNet::V4(inner) => self.ipv4.longest(inner.netmask().to_bits(), inner.addr().to_bits()),
            IpNet::V6(inner) => self.ipv6.longest(inner.netmask().to_bits(), inner.addr().to_bits()),
        }
    }
}

/// A hash table for each mask in use, longest first. A table that lacks the address is left after a look at its
/// control bytes, which stay in cache, where a trie would miss the cache at each of its lower levels.
#[derive(Debug, Default, PartialEq)]
struct Family<Bits: Eq + Hash, T>(Vec<(Bits, AHashMap<Bits, T>)>);

impl<Bits: Copy + Ord + Hash + BitAnd<Output = Bits>, T: Copy> Family<Bits, T> {
    fn insert(&mut self, mask: Bits, network: Bits, value: T) -> Option<T> {
        let index = self.0.binary_search_by_key(&Reverse(mask), |(mask, _)| Reverse(*mask)).unwrap_or_else(|index| {
            self.0.insert(index, (mask, AHashMap::new()));
            index
        });
        self.0[index].1.insert(network, value)
    }

    fn longest(&self, longest_mask: Bits, address: Bits) -> Option<T> {
        let mut wide_enough = self.0.iter().skip_while(|(mask, _)| *mask > longest_mask);
        wide_enough.find_map(|(mask, networks)| networks.get(&(address & *mask)).copied())
    }
}
