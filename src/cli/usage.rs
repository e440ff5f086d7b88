//! `cupo usage`.

use super::Outcome;
use super::admin_client::{AdminFlags, answer};
use super::balance::describe_balance;
use super::output::{moment, span, table};
use crate::descriptor::{Entries, Printable};
use crate::proto::cupo::limit_usage::Source;
use crate::proto::cupo::usage_response::Match;
use crate::proto::cupo::{LimitUsage, UsageRequest, UsageResponse};

/// Show where a descriptor stands against each of its limits
///
/// Nothing is charged.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cupo usage edge tenant=acme,route=/search")]
pub(super) struct Args {
    /// The rules' domain
    domain: String,

    /// The whole descriptor, as KEY=VALUE,KEY=VALUE in the order that the gateway sends
    descriptor: Entries,

    #[command(flatten)]
    admin: AdminFlags,
}

impl Args {
    pub async fn run(self) -> Outcome {
        let request = UsageRequest { domain: self.domain, descriptor: self.descriptor.to_string() };
        self.admin.show("UsageResponse", answer(self.admin.connect().await?.usage(request).await)?, describe_usage)
    }
}

pub(super) fn describe_usage(usage: UsageResponse) -> String {
    let descriptor = Printable(usage.descriptor.as_bytes());
    match usage.r#match() {
        Match::Unmatched => format!("{descriptor} meets no limit; `cupo explain` shows why"),
        Match::Unlimited => format!("{descriptor} is unlimited"),
        Match::Exempt => format!("{descriptor} is exempt"),
        Match::Limited => {
            let head = ["RULE", "ALGORITHM", "LIMIT", "SOURCE", "USED", "REMAINING", "RESET", "STATE"];
            let balance = usage.limits.iter().find_map(|limit| limit.balance);
            let balance = balance.map(|balance| format!("\n\n{}", describe_balance(balance))).unwrap_or_default();
            format!("{descriptor}\n{}{balance}", table(head, usage.limits.iter().map(row)))
        }
    }
}

fn row(limit: &LimitUsage) -> [String; 8] {
    let number = match limit.window.as_str() {
        "" if limit.balance.is_some() => "-".to_owned(),
        "" => limit.limit.to_string(),
        window => format!("{}/{window}", limit.limit),
    };
    let source = match (limit.source(), limit.override_expires_at) {
        (Source::File, _) => "file".to_owned(),
        (Source::Plan, _) => format!("plan {}", limit.plan),
        (Source::Override, None) => "override".to_owned(),
        (Source::Override, Some(end)) => format!("override until {}", moment(end)),
    };
    let state = format!("{}{}", if limit.over { "over" } else { "ok" }, if limit.shadow { " (shadow)" } else { "" });
    let (used, remaining) = (limit.used.to_string(), limit.remaining.to_string());
    let reset = limit.resets_in.map_or("-".to_owned(), span);
    [limit.rule.clone(), limit.algorithm.clone(), number, source, used, remaining, reset, state]
}
