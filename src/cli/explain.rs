//! `cupo explain`.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::ser::Error as _;
use serde::{Serialize, Serializer};

use super::Outcome;
use super::admin_client::{AdminAccess, answer};
use super::output::print;
use super::usage::describe_usage;
use crate::descriptor::Entries;
use crate::net::Address;
use crate::proto::cupo::limit_usage::Source;
use crate::proto::cupo::usage_response::Match;
use crate::proto::cupo::{LimitUsage, UsageRequest, UsageResponse};
use crate::proto_json;
use crate::rules::explain::Explanation;
use crate::rules::{Node, RuleFiles, RuleSet};

/// Show which rule each descriptor meets, or why it meets none
///
/// Nothing is charged, and no server is needed unless --admin names one.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cupo explain --rules examples/edge.yaml edge ip=192.0.2.1 tenant=acme,route=/users/7"
)]
pub(super) struct Args {
    /// A rule file, or a folder of *.yaml and *.yml files
    #[arg(long, env = "CUPO_RULES", value_name = "PATH")]
    rules: PathBuf,

    /// The rules' domain
    domain: String,

    /// One argument for each descriptor, as KEY=VALUE,KEY=VALUE; write \, for a comma in a value
    #[arg(required = true, value_name = "DESCRIPTOR")]
    descriptors: Vec<Entries>,

    /// Print a JSON array, with one object for each descriptor
    #[arg(long, env = "CUPO_JSON")]
    json: bool,

    /// A server's admin address; adds live usage, and where each limit's number came from
    #[arg(long, env = "CUPO_ADMIN", value_name = "ADDR", help_heading = "Admin service")]
    admin: Option<Address>,

    #[command(flatten, next_help_heading = "Admin service")]
    access: AdminAccess,
}

#[derive(Serialize)]
struct Account {
    #[serde(flatten)]
    explanation: Explanation,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "usage_json")]
    usage: Option<UsageResponse>,
    /// The server gives the descriptor other limits than these rules do.
    #[serde(skip_serializing_if = "Option::is_none")]
    server_differs: Option<bool>,
}

impl Args {
    pub async fn run(self) -> Outcome {
        let rules = RuleFiles::at(&self.rules).load()?;
        let account = |entries: &Entries| {
            let explanation = rules.explain(self.domain.as_bytes(), &entries.iter().collect::<Vec<_>>());
            Account { explanation, usage: None, server_differs: None }
        };
        let mut accounts: Vec<_> = self.descriptors.iter().map(account).collect();
        // What needs no server is printed even if the server cannot be asked.
        let asked = self.add_usage(&rules, &mut accounts).await;
        if self.json {
            print(serde_json::to_string_pretty(&accounts)?)?;
        } else {
            print(accounts.into_iter().map(describe).collect::<Vec<_>>().join("\n\n"))?;
        }
        asked.map(|()| ExitCode::SUCCESS)
    }

    async fn add_usage(&self, rules: &RuleSet, accounts: &mut [Account]) -> Result<(), Box<dyn Error>> {
        let Some(address) = &self.admin else { return Ok(()) };
        let mut client = self.access.connect(address).await?;
        for (entries, account) in self.descriptors.iter().zip(accounts) {
            let request = UsageRequest { domain: self.domain.clone(), descriptor: entries.to_string() };
            let usage = answer(client.usage(request).await)?;
            let entries: Vec<_> = entries.iter().collect();
            let found = rules.domain(self.domain.as_bytes()).map(|domain| domain.find(&entries));
            let node = found.filter(|found| !found.exempt).and_then(|found| found.node);
            account.server_differs = Some(!agree(node, &usage.limits));
            account.usage = Some(usage);
        }
        Ok(())
    }
}

fn agree(node: Option<&Node>, live: &[LimitUsage]) -> bool {
    let limits = node.iter().flat_map(|node| &node.limits).filter_map(|limit| Some((limit, limit.algorithm.as_ref()?)));
    limits.clone().count() == live.len()
        && limits.zip(live).all(|((limit, algorithm), live)| {
            let window = algorithm.window().map(ToString::to_string).unwrap_or_default();
            (&*limit.label, algorithm.name(), &*window) == (&*live.rule, &*live.algorithm, &*live.window)
                && (live.source() != Source::File || live.limit == limit.amount)
                && node.is_some_and(|node| node.shadow_mode == live.shadow)
        })
}

fn describe(account: Account) -> String {
    let mut text = account.explanation.to_string();
    if let Some(usage) = account.usage {
        let live = if usage.r#match() == Match::Unmatched { "no limit".into() } else { describe_usage(usage) };
        text += &format!("\n  On the server: {}", live.replace('\n', "\n    "));
    }
    if account.server_differs == Some(true) {
        text += "\n  The server's rules differ from these. `cupo top` shows whether its last reload failed.";
    }
    text
}

fn usage_json<S: Serializer>(usage: &Option<UsageResponse>, out: S) -> Result<S::Ok, S::Error> {
    let json = usage.as_ref().map(|usage| {
        let text =
            proto_json::to_json(proto_json::descriptor("cupo.v1.UsageResponse"), usage).map_err(S::Error::custom)?;
        serde_json::from_str::<serde_json::Value>(&text).map_err(S::Error::custom)
    });
    json.transpose()?.serialize(out)
}
