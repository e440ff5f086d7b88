//! Builds descriptors from an HTTP request, for gateways and logs that do not supply them.

use std::net::IpAddr;

use http::HeaderName;
use smallvec::SmallVec;

use super::matching::{Blocks, address};
use super::placeholders::{self, Piece};
use super::{Cause, NOT_AN_ADDRESS};
use crate::descriptor::{Entries, Entry};

pub(super) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// What [`FromRequest`] needs to know of a request, live or logged.
pub trait Request {
    /// The other end of the connection. An unknown peer is not trusted.
    fn peer(&self) -> Option<IpAddr>;

    fn method(&self) -> &[u8];

    /// The request target, query included.
    fn path(&self) -> &[u8];

    /// Every line of the header, in the order received. `name` is in lower case.
    fn header(&self, name: &HeaderName) -> impl DoubleEndedIterator<Item = &[u8]>;

    /// The request is a line of the gateway's own log. Its peer is then the gateway's peer, and its headers are those
    /// that the gateway would have passed on.
    fn is_logged(&self) -> bool {
        false
    }
}

#[derive(Debug, PartialEq)]
pub struct FromRequest {
    pub(super) client_ip_header: HeaderName,
    pub(super) trusted_proxies: Blocks<()>,
    pub(super) descriptors: Vec<DescriptorTemplate>,
}

#[derive(Debug, PartialEq)]
pub(super) struct DescriptorTemplate(Vec<(Vec<u8>, Vec<Piece<Source>>)>);

#[derive(Debug, PartialEq)]
enum Source {
    ClientIp,
    Method,
    Path,
    Header(HeaderName),
}

impl DescriptorTemplate {
    /// Reads `tenant=${header.x-tenant},route=${method} ${path}`.
    pub(super) fn parse(text: &str) -> Result<Self, Cause> {
        let known = "${client_ip}, ${method}, ${path} or ${header.NAME}";
        let source = |name: &[u8]| match name {
            b"client_ip" => Some(Source::ClientIp),
            b"method" => Some(Source::Method),
            b"path" => Some(Source::Path),
            _ => HeaderName::from_bytes(name.strip_prefix(b"header.")?).ok().map(Source::Header),
        };
        let Entries(entries) = text.parse().map_err(Cause::BadDescriptor)?;
        let entries = entries.into_iter().map(|(key, value)| Ok((key, placeholders::split(&value, known, source)?)));
        entries.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|(key, _)| key.as_slice())
    }
}

/// The descriptors of one request, borrowed from the rules and the caller's buffer.
#[derive(Debug)]
pub struct RequestDescriptors<'a> {
    entries: SmallVec<[Entry<'a>; 8]>,
    /// Where each descriptor ends in `entries`.
    ends: SmallVec<[usize; 8]>,
}

impl<'a> RequestDescriptors<'a> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[Entry<'_>]> + Clone {
        let start = |index: usize| index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        self.ends.iter().enumerate().map(move |(index, end)| &self.entries[start(index)..*end])
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }
}

impl FromRequest {
    /// Leaves out each descriptor that names an absent header. `buffer` is overwritten; reuse it to avoid allocating.
    pub fn build<'a>(&'a self, request: &impl Request, buffer: &'a mut Vec<u8>) -> RequestDescriptors<'a> {
        buffer.clear();
        let mut spans = SmallVec::<[_; 8]>::new();
        let mut ends = SmallVec::new();
        for DescriptorTemplate(entries) in &self.descriptors {
            let first = spans.len();
            let written = entries.iter().try_for_each(|(key, pieces)| {
                let start = buffer.len();
                pieces.iter().try_for_each(|piece| self.write(piece, request, buffer))?;
                spans.push((key, start..buffer.len()));
                Some(())
            });
            match written {
                Some(()) => ends.push(spans.len()),
                None => spans.truncate(first),
            }
        }
        let buffer: &'a [u8] = buffer;
        let entries = spans.into_iter().map(|(key, span)| Entry { key, value: &buffer[span] }).collect();
        RequestDescriptors { entries, ends }
    }

    /// `None` when the piece is a header that the request lacks.
    fn write(&self, piece: &Piece<Source>, request: &impl Request, out: &mut Vec<u8>) -> Option<()> {
        match piece {
            Piece::Text(text) => out.extend_from_slice(text),
            Piece::Placeholder(Source::Method) => out.extend_from_slice(request.method()),
            Piece::Placeholder(Source::Path) => out.extend_from_slice(request.path()),
            Piece::Placeholder(Source::Header(name)) => out.extend_from_slice(request.header(name).next()?),
            Piece::Placeholder(Source::ClientIp) => match self.client_ip(request) {
                Some(client) => address::write(client, out),
                None => out.extend_from_slice(NOT_AN_ADDRESS),
            },
        }
        Some(())
    }

    /// The headers that the descriptors name, with repeats.
    pub fn headers(&self) -> impl Iterator<Item = &HeaderName> {
        let pieces = self.descriptors.iter().flat_map(|template| &template.0).flat_map(|(_, pieces)| pieces);
        pieces.filter_map(|piece| if let Piece::Placeholder(Source::Header(name)) = piece { Some(name) } else { None })
    }

    /// Whether `peer` is one of the `trusted_proxies`.
    fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.longest(peer.to_canonical()).is_some()
    }

    /// The nearest hop that is not a trusted proxy.
    pub fn client_ip(&self, request: &impl Request) -> Option<IpAddr> {
        let peer = request.peer().map(|peer| peer.to_canonical());
        if !request.is_logged() {
            return self.walk_back(Some(peer?), request.header(&self.client_ip_header));
        }
        // Live, the gateway is the trusted peer: it appends its own peer to `x-forwarded-for` and is believed about
        // any other header. Few logs keep that other header, and then the addresses they do keep stand in for it.
        if self.client_ip_header != X_FORWARDED_FOR && request.header(&self.client_ip_header).next().is_some() {
            return self.walk_back(None, request.header(&self.client_ip_header));
        }
        let forwarded_for = X_FORWARDED_FOR;
        self.walk_back(peer, request.header(&forwarded_for))
    }

    /// Reads a header's hops from the right, starting at `client`, or at the gateway itself for `None`. Only a trusted
    /// hop is believed about the one before it, so the walk also ends, with `None`, at a hop that is not an address:
    /// what stands left of it could be anyone's.
    fn walk_back<'r>(
        &self,
        mut client: Option<IpAddr>,
        lines: impl DoubleEndedIterator<Item = &'r [u8]>,
    ) -> Option<IpAddr> {
        let hops = lines.rev().flat_map(|line| line.rsplit(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
        for hop in hops.filter(|hop| !hop.is_empty()) {
            if client.is_some_and(|client| !self.trusts(client)) {
                break;
            }
            client = Some(address::parse(hop)?);
        }
        client
    }
}
