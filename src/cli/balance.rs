//! `cupo balance`.

use std::error::Error;
use std::time::Duration;

use tonic::{Code, Status};

use super::Outcome;
use super::admin_client::{AdminFlags, Client, Selection, answer};
use super::output::{sorted_table, span, table};
use crate::descriptor::{Entries, Printable};
use crate::proto::cupo::{AddCreditRequest, AddCreditResponse, Balance, ListCreditResponse, UsageRequest};
use crate::store::Secret;

/// Between the attempts at a top-up.
const PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(2)];

/// Top up and read prepaid credit
#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add bought credit
    #[command(after_help = "Example:\n  cupo balance add api account=acme 1000 --idempotency-key payment-1042")]
    Add {
        #[command(flatten)]
        target: Target,

        /// The credit to add
        amount: u64,

        /// Such as the payment's id: for 30 days a repeat with it adds nothing [default: a new one]
        #[arg(long, env = "CUPO_IDEMPOTENCY_KEY", value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        idempotency_key: Option<String>,

        #[command(flatten)]
        admin: AdminFlags,
    },
    /// Show bought credit and the remaining allowance
    Show {
        #[command(flatten)]
        target: Target,

        #[command(flatten)]
        admin: AdminFlags,
    },
    /// List the credit of every balance that was ever topped up
    List {
        #[command(flatten)]
        selection: Selection,

        #[command(flatten)]
        admin: AdminFlags,
    },
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The rules' domain
    domain: String,

    /// The whole descriptor, as KEY=VALUE,KEY=VALUE in the order that the gateway sends
    descriptor: Entries,
}

impl Command {
    pub async fn run(self) -> Outcome {
        match self {
            Self::Add { target: Target { domain, descriptor }, amount, idempotency_key, admin } => {
                let key_was_given = idempotency_key.is_some();
                let fresh = || format!("{:032x}", u128::from_be_bytes(Secret::generate().0));
                let (descriptor, idempotency_key) = (descriptor.to_string(), idempotency_key.unwrap_or_else(fresh));
                let request = AddCreditRequest { domain, descriptor, amount, idempotency_key };
                let mut added = add(admin.connect().await?, request).await?;
                // Only this command's own retry can repeat a key that it made.
                added.repeated &= key_was_given;
                admin.show("AddCreditResponse", added, |added| {
                    let done = if added.repeated { "this key had already added" } else { "added" };
                    format!("{done} {amount}\n{}", describe_balance(added.balance.unwrap_or_default()))
                })
            }
            Self::Show { target: Target { domain, descriptor }, admin } => {
                let request = UsageRequest { domain, descriptor: descriptor.to_string() };
                admin.show("Balance", answer(admin.connect().await?.get_balance(request).await)?, describe_balance)
            }
            Self::List { selection, admin } => {
                let (mut client, mut all) = (admin.connect().await?, ListCreditResponse::default());
                let gather = async |request| {
                    let page = answer(client.list_credit(request).await)?;
                    all.balances.extend(page.balances);
                    Ok(page.next_page_token)
                };
                selection.each_page(gather).await?;
                admin.show("ListCreditResponse", all, |all| {
                    let rows = all.balances.into_iter().map(|one| [one.domain, one.descriptor, one.credit.to_string()]);
                    sorted_table(["DOMAIN", "DESCRIPTOR", "CREDIT"], rows)
                })
            }
        }
    }
}

/// Every attempt has the same key, so one whose answer was lost is not credited twice.
async fn add(mut client: Client, request: AddCreditRequest) -> Result<AddCreditResponse, Box<dyn Error>> {
    let is_doubtful = |status: &Status| status.code() == Code::Unavailable || status.source().is_some();
    let mut result = client.add_credit(request.clone()).await;
    let was_doubtful = result.as_ref().is_err_and(is_doubtful);
    for pause in PAUSES {
        if result.as_ref().is_err_and(is_doubtful) {
            tokio::time::sleep(pause).await;
            result = client.add_credit(request.clone()).await;
        }
    }
    let key = Printable(request.idempotency_key.as_bytes());
    answer(result).map_err(|error| match was_doubtful {
        true => format!("{error}\nto try again with no risk of adding twice, pass --idempotency-key {key}").into(),
        false => error.into(),
    })
}

pub(super) fn describe_balance(balance: Balance) -> String {
    let (allowance, renewal) = match balance.allowance_renews_in {
        Some(wait) => (format!("{} of {}", balance.allowance_remaining, balance.allowance), span(wait)),
        None => ("-".to_owned(), "-".to_owned()),
    };
    let row = [balance.credit.to_string(), allowance, renewal, balance.remaining.to_string()];
    let note =
        if balance.exhausted { "\nIt has refused a cost, so it refuses cost 0 until a top-up or reset." } else { "" };
    table(["BOUGHT CREDIT", "ALLOWANCE LEFT", "RENEWS IN", "TOTAL"], [row]) + note
}
