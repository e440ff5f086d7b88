//! `cupo import`.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::path::PathBuf;
use std::process::ExitCode;

use super::Outcome;
use super::admin_client::{AdminFlags, Client, answer};
use super::output::{counted, print};
use crate::descriptor::Printable;
use crate::lines::{LONGEST_LINE, Line, Lines};
use crate::proto::cupo::{ImportRequest, Setting};
use crate::proto_json::{self, JsonError};
use crate::rules::excerpt;

const BATCH_SETTINGS: usize = 5000;
/// Of text, which is longer than the message that it becomes.
const BATCH_BYTES: usize = 1 << 20;
const MOST_SHOWN: usize = 20;

/// Load what `cupo export` wrote
///
/// Importing a file again adds no credit. A bad line is named and left out, the others are imported, and the exit code
/// is 1.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cupo import backup.jsonl")]
pub(super) struct Args {
    /// Plain or gzipped; - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,

    /// Also set the credit of balances that were already topped up here, which undoes their spends and top-ups
    #[arg(long, env = "CUPO_REPLACE_CREDIT")]
    replace_credit: bool,

    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(Default, serde::Serialize)]
struct Totals {
    imported: usize,
    expired: usize,
    kept: usize,
    rejected: usize,
    /// The first few.
    rejections: Vec<Rejection>,
}

#[derive(serde::Serialize)]
struct Rejection {
    line: u64,
    cause: String,
}

impl Totals {
    fn note(&mut self, line: u64, cause: String) {
        let position = self.rejections.partition_point(|earlier| earlier.line < line);
        self.rejections.insert(position, Rejection { line, cause });
        self.rejections.truncate(MOST_SHOWN);
    }
}

#[derive(Default)]
struct Batch {
    settings: Vec<Setting>,
    lines: Vec<u64>,
    bytes: usize,
}

impl Args {
    pub async fn run(self) -> Outcome {
        let name = if self.file.as_os_str() == "-" { "standard input".into() } else { self.file.to_string_lossy() };
        let unreadable = |error: io::Error| format!("cannot read {name}: {error}");
        let mut lines = Lines::open(self.open().map_err(unreadable)?).map_err(unreadable)?;
        let mut client = self.admin.connect().await?;
        let (mut totals, mut batch) = (Totals::default(), Batch::default());
        let descriptor = proto_json::descriptor("cupo.v1.Setting");
        while let Some(Line { number, text }) = lines.next().map_err(unreadable)? {
            batch.bytes += text.as_ref().map_or(0, |text| text.len());
            let text = text.ok_or_else(|| format!("the line is longer than {} KiB", LONGEST_LINE / 1024));
            match text.and_then(|text| proto_json::from_json(descriptor.clone(), text).map_err(describe)) {
                Ok(setting) => {
                    batch.settings.push(setting);
                    batch.lines.push(number);
                }
                Err(cause) => {
                    totals.rejected += 1;
                    totals.note(number, cause);
                }
            }
            if batch.settings.len() >= BATCH_SETTINGS || batch.bytes >= BATCH_BYTES {
                self.send(&mut client, mem::take(&mut batch), &mut totals).await?;
            }
        }
        self.send(&mut client, batch, &mut totals).await?;
        self.report(&name, &totals)
    }

    fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(if self.file.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(&self.file)?) })
    }

    async fn send(&self, client: &mut Client, batch: Batch, totals: &mut Totals) -> Result<(), Box<dyn Error>> {
        let Some(first) = batch.lines.first() else { return Ok(()) };
        let request = ImportRequest { settings: batch.settings, replace_credit: self.replace_credit };
        let stopped = |error| format!("{error}\nthe import stopped at line {first}; it is safe to run again");
        let done = answer(client.import(request).await).map_err(stopped)?;
        totals.imported += done.imported as usize;
        totals.expired += done.expired as usize;
        totals.kept += done.kept as usize;
        totals.rejected += done.rejected as usize;
        for rejection in done.rejections {
            totals.note(*batch.lines.get(rejection.position as usize).unwrap_or(first), rejection.cause);
        }
        Ok(())
    }

    fn report(&self, name: &str, totals: &Totals) -> Outcome {
        if self.admin.json {
            print(serde_json::to_string(totals)?)?;
        } else {
            print(format_args!("imported {}", counted(totals.imported, "setting")))?;
            if totals.expired > 0 {
                print(format_args!("left out {}", counted(totals.expired, "expired override")))?;
            }
            if totals.kept > 0 {
                let kept = counted(totals.kept, "balance");
                print(format_args!("kept {kept} with other credit here; --replace-credit takes the file's"))?;
            }
        }
        if totals.rejected == 0 {
            return Ok(ExitCode::SUCCESS);
        }
        let line = |Rejection { line, cause }: &Rejection| format!("\n{name}:{line}: {}", Printable(cause.as_bytes()));
        let lines: String = totals.rejections.iter().map(line).collect();
        Err(format!("left out {}{lines}", counted(totals.rejected, "bad line")).into())
    }
}

/// The parser sees one line at a time, so its own line number would mislead.
fn describe(error: JsonError) -> String {
    excerpt(error.to_string().replace(" at line 1 column ", " at column "))
}
