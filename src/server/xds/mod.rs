//! Rules from an xDS management server, over state-of-the-world ADS.

mod client;
mod options;
mod resources;

use std::sync::Arc;
use std::{io, thread};

use tokio::sync::watch;

use self::client::Client;
pub use self::options::{BadHeader, XdsOptions, xds_header};
use super::app::App;

/// Keeps the rules up to date, on a thread of its own so that no call waits for them. It ends when this is dropped.
pub(super) struct Subscription {
    has_rules: watch::Receiver<bool>,
    waits: bool,
}

impl Subscription {
    pub fn start(app: Arc<App>, options: XdsOptions) -> io::Result<Self> {
        let (announce, has_rules) = watch::channel(false);
        let waits = options.wait_for_rules;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let run = async move {
            tokio::select! {
                () = Client::new(&app, &options, &announce).run() => {}
                () = announce.closed() => {}
            }
        };
        thread::Builder::new().name("cupo-xds".into()).spawn(move || {
            super::reload::give_way_to_calls();
            runtime.block_on(run);
        })?;
        Ok(Self { has_rules, waits })
    }

    /// Ends once the ports may open.
    pub async fn ready(&mut self) {
        if self.waits {
            tracing::info!("waiting for the first rules by xDS before opening the ports");
            self.has_rules.wait_for(|has_rules| *has_rules).await.expect("the client runs until it is dropped");
        }
    }
}
