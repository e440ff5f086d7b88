//! `/check/{domain}`: forward auth, for gateways that ask over HTTP whether a request may pass.

mod forwarded;

use std::borrow::Cow;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use self::forwarded::{Contradiction, Forwarded};
use super::{Reply, call_failure, text};
use crate::decision::{Call, Decision, Descriptor};
use crate::descriptor::Printable;
use crate::net::Peer;
use crate::server::app::{App, request_id};

pub(super) const PREFIX: &str = "/check/";

pub(super) async fn answer(app: &App, head: Parts, peer: &Peer) -> Reply {
    let target = head.uri.path_and_query().and_then(|target| target.as_str().strip_prefix(PREFIX)).unwrap_or_default();
    let (name, rest) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
    let name: Cow<'_, [u8]> = percent_decode_str(name).into();
    let rules = app.engine.rules();
    let Some(domain) = rules.domain(&name) else {
        app.observer.record_invalid(Some(&name));
        return text(StatusCode::NOT_FOUND, format!("the rules have no domain `{}`\n", Printable(&name)));
    };
    let invalid = |reply| {
        app.observer.record_invalid(None);
        reply
    };
    let Some(from_request) = &domain.from_request else {
        let cause = format!("the domain `{}` needs a `from_request` section to answer here\n", Printable(&name));
        return invalid(text(StatusCode::BAD_REQUEST, cause));
    };
    let request = match Forwarded::read(&head, rest, peer) {
        Ok(request) => request,
        Err(_) if app.engine.options().shadow_mode => return invalid(Reply::default()),
        Err(contradiction) => return invalid(refuse_unjudged(&contradiction, rest)),
    };
    let Some(deny_status) = deny_status(request.gateway_query) else {
        return invalid(text(StatusCode::BAD_REQUEST, "`deny_status` must be a status from 400 to 599\n"));
    };

    let mut values = Vec::with_capacity(256);
    let built = from_request.build(&request, &mut values);
    if built.is_empty() {
        return Reply::default();
    }
    let descriptors: SmallVec<[_; 4]> = built.iter().map(Descriptor::new).collect();
    let request_id = request_id(&head.headers);
    match app.decide(&rules, Call { request_id, ..Call::new(&name, &descriptors) }, &head.headers, None).await {
        Ok(decision) => verdict(&decision, deny_status),
        Err(error) => call_failure(&error),
    }
}

/// `None` if the query asks for a status that is no refusal.
fn deny_status(query: &str) -> Option<StatusCode> {
    let Some(asked) = query.split(['?', '&']).find_map(|pair| pair.strip_prefix("deny_status=")) else {
        return Some(StatusCode::TOO_MANY_REQUESTS);
    };
    asked.parse().ok().filter(|status: &StatusCode| status.is_client_error() || status.is_server_error())
}

/// A refusal and not an error, which a gateway may be set to let through. Nobody can tell whose query this is, so it
/// chooses only among the statuses that nginx needs.
fn refuse_unjudged(contradiction: &Contradiction, query: &str) -> Reply {
    let for_nginx = deny_status(query).filter(|status| matches!(status.as_u16(), 401 | 403));
    text(for_nginx.unwrap_or(StatusCode::TOO_MANY_REQUESTS), format!("{contradiction}\n"))
}

fn verdict(decision: &Decision<'_>, deny_status: StatusCode) -> Reply {
    let mut reply = Reply::default();
    if !decision.admitted() {
        *reply.status_mut() = deny_status;
    }
    let headers = reply.headers_mut();
    decision.response_headers(|name, value| {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            headers.append(name, value);
        }
    });
    if let Some((content_type, body)) = decision.body() {
        headers.extend(HeaderValue::try_from(content_type).map(|value| (CONTENT_TYPE, value)));
        *reply.body_mut() = body.into();
    }
    reply
}
