//! `cupo export`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use super::Outcome;
use super::admin_client::{AdminFlags, Selection, answer};
use crate::proto_json;

/// Write overrides, plans and bought credit to standard output, as one JSON object to a line
///
/// Counters, used allowance, holds, idempotency keys and unsent webhooks are not exported.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cupo export > backup.jsonl")]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    admin: AdminFlags,
}

impl Args {
    pub async fn run(self) -> Outcome {
        let (mut client, mut out) = (self.admin.connect().await?, BufWriter::with_capacity(1 << 16, io::stdout()));
        let descriptor = proto_json::descriptor("cupo.v1.Setting");
        let write = async |request| {
            let page = answer(client.export(request).await)?;
            for setting in &page.settings {
                writeln!(out, "{}", proto_json::to_json(descriptor.clone(), setting)?)?;
            }
            Ok(page.next_page_token)
        };
        self.selection.each_page(write).await?;
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}
