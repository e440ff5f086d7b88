//! `cupo webhook-secret`.

use super::Outcome;
use super::admin_client::{AdminFlags, answer};
use crate::proto::cupo::GetWebhookSecretRequest;

/// Print the secret that signs webhooks when the server was given none
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    admin: AdminFlags,
}

impl Args {
    pub async fn run(self) -> Outcome {
        let found = answer(self.admin.connect().await?.get_webhook_secret(GetWebhookSecretRequest {}).await)?;
        self.admin.show("WebhookSecret", found, |found| found.secret)
    }
}
