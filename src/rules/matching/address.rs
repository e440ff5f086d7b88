//! Reads the many spellings of an IP address, and writes the one that is counted.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::rules::Cause;
use crate::rules::error::excerpt;

/// What every value of a `type: ip` key is counted as when it is not an address.
pub const NOT_AN_ADDRESS: &[u8] = b"not-an-address";

/// No spelling of an address is longer, brackets, zone and port included.
const LONGEST_SPELLING: usize = 96;

/// The bits before the IPv4 part of an IPv4-mapped address.
const MAPPED_PREFIX: u8 = 96;

/// How many leading bits of an address identify a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grouping {
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
}

impl Grouping {
    /// The address or block, and the text of its group. A group reads as itself.
    pub fn group(self, text: &[u8]) -> Option<(IpNet, Cow<'_, [u8]>)> {
        if self.ipv4_prefix == 32
            && let Some(address) = parse_ipv4(text)
        {
            return Some((IpAddr::V4(address).into(), Cow::Borrowed(text)));
        }
        let block = parse(text).map(IpNet::from).or_else(|| parse_cidr(str::from_utf8(text).ok()?))?;
        let address = block.addr();
        let prefix = if address.is_ipv4() { self.ipv4_prefix } else { self.ipv6_prefix };
        let mut group = Vec::with_capacity(48);
        write_block(IpNet::new(address, prefix).ok()?.trunc(), &mut group);
        Some((block, Cow::Owned(group)))
    }
}

/// An address, with or without brackets, a zone and a port. An IPv4-mapped address reads as IPv4.
pub fn parse(text: &[u8]) -> Option<IpAddr> {
    if let Some(address) = parse_ipv4(text) {
        return Some(address.into());
    }
    if let Some(address) = parse_hex_ipv6(text) {
        return Some(address.to_canonical());
    }
    let text = Some(text.trim_ascii()).filter(|text| text.len() <= LONGEST_SPELLING)?;
    let text = str::from_utf8(text).ok()?;
    let host = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => port.parse::<u16>().ok().map(|_| host)?,
        _ => text,
    };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    if let Some(address) = parse_ipv4(host.as_bytes()) {
        return Some(address.into());
    }
    let without_zone = host.split_once('%').map_or(host, |(address, _zone)| address);
    Some(without_zone.parse::<Ipv6Addr>().ok()?.to_canonical())
}

/// Accepts the canonical spelling alone: leading zeros mean octal to some programs and decimal to others.
fn parse_ipv4(text: &[u8]) -> Option<Ipv4Addr> {
    let (mut earlier, mut dots, mut octet, mut digits) = (0u32, 0, 0u32, 0);
    for byte in text {
        match byte {
            b'0'..=b'9' if digits == 0 || octet > 0 => {
                (octet, digits) = (octet * 10 + u32::from(byte - b'0'), digits + 1)
            }
            b'.' if digits > 0 && dots < 3 => (earlier, dots, octet, digits) = (earlier << 8 | octet, dots + 1, 0, 0),
            _ => return None,
        }
        if octet > 255 {
            return None;
        }
    }
    (dots == 3 && digits > 0).then(|| Ipv4Addr::from_bits(earlier << 8 | octet))
}

/// The usual spelling, hex groups and nothing else. The standard library is too slow at it for every call.
fn parse_hex_ipv6(text: &[u8]) -> Option<Ipv6Addr> {
    // A table, because a branch between digits and letters cannot be predicted.
    const DIGITS: [u8; 256] = {
        let (mut table, mut byte) = ([u8::MAX; 256], 0);
        while byte < table.len() {
            if let Some(digit) = (byte as u8 as char).to_digit(16) {
                table[byte] = digit as u8;
            }
            byte += 1;
        }
        table
    };
    let (mut groups, mut count) = ([0u16; 8], 0);
    let (mut rest, mut gap) = text.strip_prefix(b"::").map_or((text, None), |rest| (rest, Some(0)));
    while !rest.is_empty() {
        let digits = rest.iter().take(4).map(|byte| DIGITS[usize::from(*byte)]).take_while(|digit| *digit < 16);
        let (group, length) = digits.fold((0, 0), |(group, length), digit| (group << 4 | u16::from(digit), length + 1));
        *groups.get_mut(count).filter(|_| length > 0)? = group;
        count += 1;
        rest = match &rest[length..] {
            [b':', b':', after @ ..] if gap.replace(count).is_none() => after,
            [b':', after @ ..] if !after.is_empty() => after,
            [] => &[],
            _ => return None,
        };
    }
    match gap {
        Some(gap) if count < groups.len() => groups[gap..].rotate_left(count - gap),
        None if count == groups.len() => {}
        _ => return None,
    }
    Some(groups.into())
}

/// Bits past the prefix are dropped, and an IPv4-mapped block reads as IPv4.
fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, prefix) = text.trim_ascii().split_once('/')?;
    let block = IpNet::new(address.parse().ok()?, prefix.parse().ok()?).ok()?.trunc();
    Some(match block.addr().to_canonical() {
        // The mapped prefix survived truncation, so the block's prefix is at least as long.
        address if address != block.addr() => IpNet::new_assert(address, block.prefix_len() - MAPPED_PREFIX),
        _ => block,
    })
}

/// A CIDR block or a single address, as written in a rule.
pub fn parse_block(text: &str) -> Result<IpNet, Cause> {
    parse_cidr(text).or_else(|| parse(text.as_bytes()).map(IpNet::from)).ok_or_else(|| Cause::BadBlock(excerpt(text)))
}

pub fn block_text(block: IpNet) -> String {
    let mut text = Vec::new();
    write_block(block, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// A block of one address is written as that address.
fn write_block(block: IpNet, out: &mut Vec<u8>) {
    write(block.addr(), out);
    if block.prefix_len() < block.max_prefix_len() {
        out.push(b'/');
        out.extend_from_slice(itoa::Buffer::new().format(block.prefix_len()).as_bytes());
    }
}

/// The canonical text of RFC 5952, written without the cost of `fmt`.
pub fn write(address: IpAddr, out: &mut Vec<u8>) {
    match address {
        IpAddr::V4(address) => {
            for octet in address.octets() {
                out.extend_from_slice(itoa::Buffer::new().format(octet).as_bytes());
                out.push(b'.');
            }
            out.pop();
        }
        IpAddr::V6(address) => {
            let groups = address.segments();
            let (mut longest_zeros, mut start) = (0..0, 0);
            for (index, group) in groups.iter().enumerate() {
                if *group != 0 {
                    start = index + 1;
                } else if index + 1 - start > longest_zeros.len().max(1) {
                    longest_zeros = start..index + 1;
                }
            }
            if longest_zeros.is_empty() {
                return write_groups(&groups, out);
            }
            write_groups(&groups[..longest_zeros.start], out);
            out.extend_from_slice(b"::");
            write_groups(&groups[longest_zeros.end..], out);
        }
    }
}

fn write_groups(groups: &[u16], out: &mut Vec<u8>) {
    for (index, group) in groups.iter().enumerate() {
        if index > 0 {
            out.push(b':');
        }
        let zeros = (group | 1).leading_zeros() / 4;
        let aligned = group << (4 * zeros);
        out.extend_from_slice(&[12, 8, 4, 0].map(|shift| b"0123456789abcdef"[usize::from(aligned >> shift & 15)]));
        out.truncate(out.len() - zeros as usize);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_parsers_agree_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(11);
        let mut text = |parts: &[&str]| -> String {
            (0..random.usize(..10)).map(|_| parts[random.usize(..parts.len())]).collect()
        };
        let mut valid = (0, 0);
        for _ in 0..50_000 {
            let four = text(&["1.", "0.", "255.", "25", "6", "0", "."]);
            assert_eq!(parse_ipv4(four.as_bytes()), four.parse().ok(), "{four}");
            let six = text(&["0:", "aB:", "12c4:", "f:", "9:", "00e", "7", ":", "::"]);
            assert_eq!(parse_hex_ipv6(six.as_bytes()), six.parse().ok(), "{six}");
            valid.0 += usize::from(parse_ipv4(four.as_bytes()).is_some());
            valid.1 += usize::from(parse_hex_ipv6(six.as_bytes()).is_some());
        }
        assert!(valid.0 > 100 && valid.1 > 100, "{valid:?}");
    }
}
