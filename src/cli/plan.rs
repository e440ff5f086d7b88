//! `cupo plan`.

use super::Outcome;
use super::admin_client::{AdminFlags, Selection, answer};
use super::output::sorted_table;
use crate::descriptor::{Entries, Printable};
use crate::proto::cupo::{ListPlansResponse, Plan, RemovePlanRequest};

/// Assign subjects to the plans that the rules name
#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Put a subject on a plan
    #[command(after_help = "Example:\n  cupo plan set api account=acme pro")]
    Set {
        #[command(flatten)]
        target: Target,

        /// A name under `plans` in the rules
        plan: String,

        #[command(flatten)]
        admin: AdminFlags,
    },
    /// List the subjects that have a plan
    List {
        #[command(flatten)]
        selection: Selection,

        #[command(flatten)]
        admin: AdminFlags,
    },
    /// Take a subject off its plan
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

    /// KEY=VALUE,KEY=VALUE; it covers each descriptor that contains these entries
    subject: Entries,
}

impl Command {
    pub async fn run(self) -> Outcome {
        match self {
            Self::Set { target: Target { domain, subject }, plan, admin } => {
                let request = Plan { domain, subject: subject.to_string(), plan };
                admin.show("Plan", answer(admin.connect().await?.set_plan(request).await)?, |set| describe(vec![set]))
            }
            Self::List { selection, admin } => {
                let (mut client, mut all) = (admin.connect().await?, ListPlansResponse::default());
                let gather = async |request| {
                    let page = answer(client.list_plans(request).await)?;
                    all.plans.extend(page.plans);
                    Ok(page.next_page_token)
                };
                selection.each_page(gather).await?;
                admin.show("ListPlansResponse", all, |all| describe(all.plans))
            }
            Self::Remove { target: Target { domain, subject }, admin } => {
                let request = RemovePlanRequest { domain, subject: subject.to_string() };
                let removed = answer(admin.connect().await?.remove_plan(request).await)?;
                admin.show("RemoveResponse", removed, |removed| {
                    format!("removed the plan of {}", Printable(removed.subject.as_bytes()))
                })
            }
        }
    }
}

fn describe(plans: Vec<Plan>) -> String {
    sorted_table(["DOMAIN", "SUBJECT", "PLAN"], plans.into_iter().map(|set| [set.domain, set.subject, set.plan]))
}
