//! `cupo explain`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::Outcome;
use super::output::print;
use crate::descriptor::Entries;
use crate::rules::RuleFiles;

/// Show which rule each descriptor meets, or why it meets none
///
/// Nothing is charged, and no server is needed.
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
}

impl Args {
    pub fn run(self) -> Outcome {
        let rules = RuleFiles::at(self.rules).load()?;
        let explain = |entries: &Entries| rules.explain(self.domain.as_bytes(), &entries.iter().collect::<Vec<_>>());
        let explanations: Vec<_> = self.descriptors.iter().map(explain).collect();
        if self.json {
            print(serde_json::to_string_pretty(&explanations)?)?;
        } else {
            print(explanations.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n"))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
