//! The status page's files. A browser asks for them without the token, so they hold nothing private.

use http::header::{CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};

use crate::server::http::{Reply, reply};

/// Only the page's own files run, and the browser refuses to parse any string as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(super) fn file(path: &str) -> Option<Reply> {
    let (content_type, text) = match path {
        "/" => ("text/html; charset=utf-8", include_str!("index.html")),
        "/style.css" => ("text/css; charset=utf-8", include_str!("style.css")),
        "/icon.svg" => ("image/svg+xml", include_str!("icon.svg")),
        "/main.js" => (SCRIPT, include_str!("main.js")),
        "/api.js" => (SCRIPT, include_str!("api.js")),
        "/chart.js" => (SCRIPT, include_str!("chart.js")),
        "/dom.js" => (SCRIPT, include_str!("dom.js")),
        "/format.js" => (SCRIPT, include_str!("format.js")),
        "/lookup.js" => (SCRIPT, include_str!("lookup.js")),
        "/traffic.js" => (SCRIPT, include_str!("traffic.js")),
        _ => return None,
    };
    let mut reply = reply(StatusCode::OK, content_type, text);
    reply.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Some(reply)
}
