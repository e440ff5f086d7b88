//! Longest-prefix lookup among CIDR blocks.

use std::cmp::Reverse;
use std::hash::Hash;
use std::net::IpAddr;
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

    pub fn longest(&self, address: IpAddr) -> Option<T> {
        match address {
            IpAddr::V4(address) => self.ipv4.longest(address.to_bits()),
            IpAddr::V6(address) => self.ipv6.longest(address.to_bits()),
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

    fn longest(&self, address: Bits) -> Option<T> {
        self.0.iter().find_map(|(mask, networks)| networks.get(&(address & *mask)).copied())
    }
}
