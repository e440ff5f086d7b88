//! `cupo check`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::Outcome;
use super::output::{counted, print};
use crate::rules::RuleFiles;

/// Check rules without starting a server
///
/// Exits with 0 if they load, or with 1 and the file, line, column and cause. Rules that can never match are warnings.
#[derive(clap::Args)]
pub(super) struct Args {
    /// A rule file, or a folder of *.yaml and *.yml files
    #[arg(env = "CUPO_RULES")]
    path: PathBuf,
}

impl Args {
    pub fn run(self) -> Outcome {
        let rules = RuleFiles::at(self.path).load()?;
        let warnings = rules.warnings();
        for warning in &warnings {
            writeln!(io::stderr(), "warning: {warning}")?;
        }
        let (domains, limits) = (counted(rules.domains().count(), "domain"), counted(rules.limit_count(), "limit"));
        let warned =
            if warnings.is_empty() { String::new() } else { format!(", {}", counted(warnings.len(), "warning")) };
        print(format_args!("ok: {domains}, {limits}{warned}"))?;
        Ok(ExitCode::SUCCESS)
    }
}
