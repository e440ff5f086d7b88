//! Makes one attempt at a webhook.

use std::cell::OnceCell;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::TokioExecutor;
use ring::hmac;

use super::message;
use crate::clock::Millis;
use crate::net::{ClientTls, root_cause};
use crate::store::Notice;

/// From the name lookup to the status line.
const TIMEOUT: Duration = Duration::from_secs(10);

type Body = Full<Bytes>;

/// Its clients follow no redirects and use no proxy, so a webhook goes only where the rules say.
pub(super) struct Courier {
    key: hmac::Key,
    plain: Client<HttpConnector, Body>,
    /// Made at first use, since a system without CA certificates can still send over HTTP.
    secure: OnceCell<Client<HttpsConnector<HttpConnector>, Body>>,
}

/// A connection serves one attempt: when a kept one closes, nobody knows whether its request arrived.
fn builder() -> Builder {
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_max_idle_per_host(0);
    builder
}

impl Courier {
    pub fn new(secret: &str) -> Self {
        Self { key: message::signing_key(secret.as_bytes()), plain: builder().build_http(), secure: OnceCell::new() }
    }

    fn secure(&self) -> Result<&Client<HttpsConnector<HttpConnector>, Body>, String> {
        if let Some(client) = self.secure.get() {
            return Ok(client);
        }
        let config = ClientTls::default().config().map_err(|error| error.to_string())?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(config).https_only().enable_http1().build();
        Ok(self.secure.get_or_init(|| builder().build(connector)))
    }

    /// The error is a cause for the log. It leaves out the URL, which may hold a secret.
    pub async fn post(&self, url: &str, notice: &Notice, now: Millis) -> Result<(), String> {
        let body = message::body(notice);
        let request = Request::post(url)
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("cupo/", env!("CARGO_PKG_VERSION")))
            .header("cupo-event-id", message::event_id(notice))
            .header("cupo-signature", message::signature(&self.key, &body, now))
            .body(Body::from(body))
            .map_err(|error| error.to_string())?;
        let answer = match request.uri().scheme_str() {
            Some("https") => self.secure()?.request(request),
            _ => self.plain.request(request),
        };
        match tokio::time::timeout(TIMEOUT, answer).await {
            Ok(Ok(answer)) if answer.status().is_success() => Ok(()),
            Ok(Ok(answer)) => Err(format!("the receiver answered {}", answer.status())),
            Ok(Err(error)) => Err(root_cause(&error)),
            Err(_) => Err(format!("no answer within {} s", TIMEOUT.as_secs())),
        }
    }
}
