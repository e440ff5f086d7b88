//! `cupo override`.

use std::time::Duration;

use super::Outcome;
use super::admin_client::{AdminFlags, Selection, answer};
use super::output::{moment, sorted_table};
use super::values::duration;
use crate::descriptor::{Entries, Printable};
use crate::proto::cupo::{ListOverridesResponse, Override, RemoveOverrideRequest, SetOverrideRequest};

/// Give one subject its own number for a limit
#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Set an override, which beats the subject's plan and the file
    #[command(after_help = "Example:\n  cupo override set api calls account=acme --limit 500 --ttl 1h")]
    Set {
        #[command(flatten)]
        target: Target,

        /// In place of requests_per_unit, max_in_flight or a balance's allowance
        #[arg(long, env = "CUPO_LIMIT", value_name = "N", required_unless_present = "notify_below")]
        limit: Option<u64>,

        /// In place of the `below` of the limit's `notify`
        #[arg(long, env = "CUPO_NOTIFY_BELOW", value_name = "N", alias = "below")]
        notify_below: Option<u64>,

        /// How long it lasts, such as 90m or 7d [default: until removed]
        #[arg(long, env = "CUPO_TTL", value_name = "TIME", value_parser = duration)]
        ttl: Option<Duration>,

        #[command(flatten)]
        admin: AdminFlags,
    },
    /// List the overrides in force
    List {
        #[command(flatten)]
        selection: Selection,

        #[command(flatten)]
        admin: AdminFlags,
    },
    /// Remove an override
    Remove {
        #[command(flatten)]
        target: Target,

        #[command(flatten)]
        admin: AdminFlags,
    },
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The rules' domain
    domain: String,

    /// The limit's name
    rule: String,

    /// KEY=VALUE,KEY=VALUE; it covers each descriptor that contains these entries
    subject: Entries,
}

impl Command {
    pub async fn run(self) -> Outcome {
        match self {
            Self::Set { target: Target { domain, rule, subject }, limit, notify_below, ttl, admin } => {
                let (subject, ttl) = (subject.to_string(), ttl.map(TryInto::try_into).transpose()?);
                let request = SetOverrideRequest { domain, rule, subject, limit, notify_below, ttl };
                let set = answer(admin.connect().await?.set_override(request).await)?;
                admin.show("Override", set, |set| describe(vec![set]))
            }
            Self::List { selection, admin } => {
                let (mut client, mut all) = (admin.connect().await?, ListOverridesResponse::default());
                let gather = async |request| {
                    let page = answer(client.list_overrides(request).await)?;
                    all.overrides.extend(page.overrides);
                    Ok(page.next_page_token)
                };
                selection.each_page(gather).await?;
                admin.show("ListOverridesResponse", all, |all| describe(all.overrides))
            }
            Self::Remove { target: Target { domain, rule, subject }, admin } => {
                let request = RemoveOverrideRequest { domain, rule, subject: subject.to_string() };
                let removed = answer(admin.connect().await?.remove_override(request).await)?;
                admin.show("RemoveResponse", removed, |removed| {
                    format!("removed the override for {}", Printable(removed.subject.as_bytes()))
                })
            }
        }
    }
}

fn describe(overrides: Vec<Override>) -> String {
    let number = |number: Option<u64>| number.map_or("-".to_owned(), |number| number.to_string());
    let rows = overrides.into_iter().map(|set| {
        let expires = set.expires_at.map_or("never".to_owned(), moment);
        [set.domain, set.rule, set.subject, number(set.limit), number(set.notify_below), expires]
    });
    sorted_table(["DOMAIN", "RULE", "SUBJECT", "LIMIT", "NOTIFY BELOW", "EXPIRES"], rows)
}
