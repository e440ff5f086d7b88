//! The client's request, as a gateway describes it.
//!
//! A gateway overwrites the headers that it uses and passes on the client's others, so no one header can be preferred:
//! behind Traefik the client writes `X-Original-URI`, and behind nginx `X-Forwarded-Uri`. The gateway's own is always
//! among them, though, so when all agree they are true.

use std::net::{IpAddr, Ipv4Addr};

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memchr;

use crate::net::Peer;
use crate::rules::{Request, without_origin};

/// The headers that hold the target and the method.
static CONVENTIONS: [(HeaderName, HeaderName); 3] = [
    // Traefik and Caddy.
    (HeaderName::from_static("x-forwarded-uri"), HeaderName::from_static("x-forwarded-method")),
    // nginx.
    (HeaderName::from_static("x-original-uri"), HeaderName::from_static("x-original-method")),
    // ingress-nginx, with a whole URL.
    (HeaderName::from_static("x-original-url"), HeaderName::from_static("x-original-method")),
];

#[derive(Debug, thiserror::Error)]
#[error("the headers {0} and {1} describe different requests; a gateway must remove the one that it does not set")]
pub(super) struct Contradiction(&'static HeaderName, &'static HeaderName);

pub(super) struct Forwarded<'a> {
    /// The query of the check itself, with its `?`, if the gateway's configuration wrote it.
    pub gateway_query: &'a str,
    method: &'a [u8],
    path: &'a [u8],
    headers: &'a HeaderMap,
    peer: IpAddr,
}

impl<'a> Forwarded<'a> {
    /// `rest` is what follows the domain in the check's own target.
    pub fn read(head: &'a Parts, rest: &'a str, peer: &Peer) -> Result<Self, Contradiction> {
        let (headers, method) = (&head.headers, head.method.as_str().as_bytes());
        // A peer on a Unix socket is on this host.
        let peer = peer.address.map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip());
        // Envoy keeps the client's method and appends its target, query and all.
        if rest.starts_with('/') {
            return Ok(Self { gateway_query: "", method, path: rest.as_bytes(), headers, peer });
        }

        let mut claims = CONVENTIONS.iter().flat_map(|(target_header, method_header)| {
            headers.get_all(target_header).iter().map(move |target| {
                let method = headers.get(method_header).map_or(method, HeaderValue::as_bytes);
                (target_header, (method, without_origin(target.as_bytes())))
            })
        });
        let Some((header, (method, path))) = claims.next() else {
            return Ok(Self { gateway_query: rest, method, path: b"/", headers, peer });
        };
        if let Some((other, _)) = claims.find(|(_, claim)| *claim != (method, path)) {
            return Err(Contradiction(header, other));
        }
        // Caddy keeps the client's query unless its configuration writes one. Ours has lost any fragment.
        let client_query = memchr(b'?', path).map(|start| &path[start..]);
        let is_clients =
            *header == CONVENTIONS[0].0 && client_query.is_some_and(|query| query.starts_with(rest.as_bytes()));
        Ok(Self { gateway_query: if is_clients { "" } else { rest }, method, path, headers, peer })
    }
}

impl Request for Forwarded<'_> {
    fn peer(&self) -> Option<IpAddr> {
        Some(self.peer)
    }

    fn method(&self) -> &[u8] {
        self.method
    }

    fn path(&self) -> &[u8] {
        self.path
    }

    fn header(&self, name: &HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }
}
