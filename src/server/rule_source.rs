//! Where the rules come from: files or xDS.

use std::io;
use std::sync::Arc;

use super::app::App;
use super::reload::{self, Reloader};
use super::xds::Subscription;
use super::{StartError, XdsOptions};
use crate::net::ClientTls;
use crate::rules::{RuleFiles, RuleSet, Watcher};

pub enum RuleSource {
    Files(RuleFiles),
    Xds(Box<XdsOptions>),
}

impl From<RuleFiles> for RuleSource {
    fn from(files: RuleFiles) -> Self {
        Self::Files(files)
    }
}

impl RuleSource {
    /// The rules to start with. A mistake in local files, of rules or certificates, stops the start.
    pub(super) fn open(self) -> Result<(RuleSet, OpenSource), StartError> {
        match self {
            Self::Files(files) => {
                let mut watcher = Watcher::new(files);
                let rules = watcher.poll(true).expect("a forced poll loads")?;
                reload::announce(&rules);
                Ok((rules, OpenSource::Files(watcher)))
            }
            Self::Xds(options) => {
                options.tls.as_ref().map(ClientTls::config).transpose()?;
                Ok((RuleSet::awaited(), OpenSource::Xds(options)))
            }
        }
    }
}

pub(super) enum OpenSource {
    Files(Watcher),
    Xds(Box<XdsOptions>),
}

impl OpenSource {
    /// Ends once the ports may open, which for xDS may be never.
    pub async fn follow(self, app: &Arc<App>) -> io::Result<Follower> {
        match self {
            Self::Files(watcher) => {
                app.observer.rules_loaded(&app.engine.rules(), app.engine.store().now());
                Ok(Follower::Files(Reloader::start(Arc::clone(app), watcher)?))
            }
            Self::Xds(options) => {
                let mut subscription = Subscription::start(Arc::clone(app), *options)?;
                subscription.ready().await;
                Ok(Follower::Xds { _subscription: subscription })
            }
        }
    }
}

/// Puts new rules in force until it is dropped.
pub(super) enum Follower {
    Files(Reloader),
    Xds { _subscription: Subscription },
}

impl Follower {
    pub fn force(&self) {
        match self {
            Self::Files(reloader) => reloader.force(),
            Self::Xds { .. } => tracing::info!("there is nothing to reload: the rules come by xDS"),
        }
    }
}
