//! `cupo reset`.

use super::Outcome;
use super::admin_client::{AdminFlags, answer};
use super::usage::describe_usage;
use crate::descriptor::Entries;
use crate::proto::cupo::ResetRequest;
use crate::proto::cupo::usage_response::Match;

/// Unblock a descriptor: clear its counters and slots, and renew its allowance
///
/// Bought credit, plans and overrides stay as they are.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cupo reset edge ip=192.0.2.1")]
pub(super) struct Args {
    /// The rules' domain
    domain: String,

    /// The whole descriptor, as KEY=VALUE,KEY=VALUE in the order that the gateway sends
    descriptor: Entries,

    /// Reset only the limit with this name
    #[arg(long, env = "CUPO_RULE", value_name = "NAME")]
    rule: Option<String>,

    #[command(flatten)]
    admin: AdminFlags,
}

impl Args {
    pub async fn run(self) -> Outcome {
        let (descriptor, rule) = (self.descriptor.to_string(), self.rule.unwrap_or_default());
        let request = ResetRequest { domain: self.domain, descriptor, rule };
        let usage = answer(self.admin.connect().await?.reset(request).await)?;
        self.admin.show("UsageResponse", usage, |usage| match usage.r#match() {
            Match::Limited => format!("reset {}", describe_usage(usage)),
            _ => format!("reset {}", self.descriptor),
        })
    }
}
