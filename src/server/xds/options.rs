//! Where the management server is and how to speak to it.

use std::time::Duration;

use http::{HeaderName, HeaderValue};

use crate::net::{Address, ClientTls};
use crate::rules::LoadOptions;

#[derive(Clone, Debug)]
pub struct XdsOptions {
    pub server: Address,
    pub tls: Option<ClientTls>,
    pub node_id: String,
    pub node_metadata: Vec<(String, String)>,
    /// Sent when the stream opens. See [`xds_header`].
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub load: LoadOptions,
    /// The ports stay closed until the first rules are in force. Otherwise calls are UNAVAILABLE until then.
    pub wait_for_rules: bool,
    /// The pause before connecting again. It doubles with each failure in a row, up to `longest_retry`.
    pub first_retry: Duration,
    pub longest_retry: Duration,
    pub max_message_bytes: usize,
}

impl XdsOptions {
    pub const DEFAULT_NODE_ID: &str = "default";

    pub fn new(server: Address) -> Self {
        Self {
            server,
            tls: None,
            node_id: Self::DEFAULT_NODE_ID.to_owned(),
            node_metadata: Vec::new(),
            headers: Vec::new(),
            load: LoadOptions::default(),
            wait_for_rules: true,
            first_retry: Duration::from_millis(250),
            longest_retry: Duration::from_secs(10),
            max_message_bytes: 128 << 20,
        }
    }
}

/// It does not repeat the header, which often holds a token.
#[derive(Debug, thiserror::Error)]
#[error("a header is NAME:VALUE, with no space in its name and no control character")]
pub struct BadHeader;

/// Reads `NAME:VALUE`. The value is kept out of logs.
pub fn xds_header(text: &str) -> Result<(HeaderName, HeaderValue), BadHeader> {
    let (name, value) = text.split_once(':').ok_or(BadHeader)?;
    let mut value: HeaderValue = value.trim().parse().map_err(|_| BadHeader)?;
    value.set_sensitive(true);
    Ok((name.trim().parse().map_err(|_| BadHeader)?, value))
}
