//! Who may use the admin listener.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderValue, Request};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;
use tonic::Status;

use crate::net::{Address, Listener, Peer, ServerTls};
use crate::rules::excerpt;

/// Names the person or system behind a request, for the log. It is the client's own word.
pub const ACTOR_HEADER: &str = "cupo-actor";

#[derive(Debug, thiserror::Error)]
#[error(
    "other machines can reach the admin listener on {0}, so it needs a token (--admin-token-file or \
     CUPO_ADMIN_TOKEN) or client certificates"
)]
pub struct Unguarded(Address);

pub(in crate::server) struct Access {
    /// Digests are compared, so that the time taken tells nothing of the token's length either.
    token: Option<Digest>,
    needs_certificate: bool,
}

/// Who made a request that passed the checks.
#[derive(Clone, Debug)]
pub(super) struct Caller {
    actor: Option<String>,
    address: Option<SocketAddr>,
    proof: &'static str,
}

impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address.map_or("the unix socket".to_owned(), |address| address.to_string());
        write!(out, "{address} with {}", self.proof)?;
        self.actor.iter().try_for_each(|actor| write!(out, " as {actor}"))
    }
}

impl Access {
    pub fn new(listener: &Listener, tls: Option<&ServerTls>, token: Option<&str>) -> Result<Self, Unguarded> {
        let token = token.map(|token| digest(&SHA256, token.as_bytes()));
        let access = Self { token, needs_certificate: tls.is_some_and(ServerTls::verifies_clients) };
        if !listener.is_local() && access.is_open() {
            return Err(Unguarded(listener.address().clone()));
        }
        if !listener.is_local() && tls.is_none() {
            tracing::warn!("the admin listener has no TLS, so its token crosses the network as plain text");
        }
        Ok(access)
    }

    fn is_open(&self) -> bool {
        self.token.is_none() && !self.needs_certificate
    }

    /// Refuses what another site's page has made a browser send.
    pub(super) fn check_site<B>(&self, request: &Request<B>, peer: &Peer) -> Result<(), Status> {
        let header = || Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok();
        let host = request.uri().authority().cloned().or_else(header);
        // A site can point its own name at this machine. That gains it neither a token nor a TLS connection.
        if self.is_open() && peer.address.is_some() && !host.as_ref().is_some_and(is_beyond_dns) {
            return Err(Status::permission_denied("without a token the Host must be localhost or an IP address"));
        }
        let is_own = |origin: &HeaderValue| {
            let site = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            site.zip(host.as_ref()).is_some_and(|((_, site), host)| host == site)
        };
        match request.headers().get_all(ORIGIN).iter().all(is_own) {
            true => Ok(()),
            false => Err(Status::permission_denied("requests from other sites are refused")),
        }
    }

    /// Demands each credential that is configured, and attaches a [`Caller`] to the request.
    pub(super) fn identify<B>(&self, request: &mut Request<B>, peer: &Peer) -> Result<(), Status> {
        if self.needs_certificate && !peer.verified {
            return Err(Status::unauthenticated("the admin service needs a client certificate"));
        }
        if let Some(token) = &self.token {
            let given = bearer(request).ok_or_else(|| Status::unauthenticated("the admin service needs its token"))?;
            if !bool::from(digest(&SHA256, given.as_bytes()).as_ref().ct_eq(token.as_ref())) {
                return Err(Status::unauthenticated("the admin token is wrong"));
            }
        }
        let proof = match (self.token.is_some(), peer.verified) {
            (true, true) => "the token and a certificate",
            (true, false) => "the token",
            (false, true) => "a certificate",
            (false, false) => "no credentials",
        };
        let actor = request.headers().get(ACTOR_HEADER).map(excerpt);
        request.extensions_mut().insert(Caller { actor, address: peer.address, proof });
        Ok(())
    }
}

fn bearer<B>(request: &Request<B>) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_beyond_dns(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
