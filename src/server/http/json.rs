//! `POST /json`: `ShouldRateLimit` in protobuf's JSON form.
//!
//! It reads and writes JSON directly, because dynamic messages would cost more than the rest of the call.

mod reply;
mod request;
#[cfg(test)]
mod tests;

use http::{Request, StatusCode};
use smallvec::SmallVec;

use super::{Reply, call_failure, text};
use crate::decision::Call;
use crate::descriptor::Printable;
use crate::net::Body;
use crate::server::app::{App, request_id};

/// An error quotes the input, which may be megabytes long.
const LONGEST_ERROR_BYTES: usize = 1024;

pub(super) async fn answer(app: &App, request: Request<Body>) -> Reply {
    let (head, body) = request.into_parts();
    let body = match body.bytes().await {
        Ok(body) => body,
        Err(error) => return text(error.http_status(), format!("{error}\n")),
    };
    let message = match request::read(&body) {
        Ok(message) => message,
        Err(error) => {
            app.observer.record_invalid(None);
            let cause = error.to_string();
            let cause = Printable(&cause.as_bytes()[..cause.len().min(LONGEST_ERROR_BYTES)]);
            return text(StatusCode::BAD_REQUEST, format!("the body is not a RateLimitRequest in JSON: {cause}\n"));
        }
    };
    let entries: SmallVec<[_; 4]> = message.entries().collect();
    let descriptors: SmallVec<[_; 2]> = message.descriptors(&entries).collect();
    let request_id = request_id(&head.headers);
    let call = Call { hits: message.hits(), request_id, ..Call::new(message.domain(), &descriptors) };
    match app.decide(&app.engine.rules(), call, &head.headers, None).await {
        Ok(decision) => {
            let status = if decision.admitted() { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS };
            super::reply(status, "application/json", reply::write(&decision))
        }
        Err(error) => call_failure(&error),
    }
}
