//! `cupo simulate`.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output::print;
use super::{Outcome, simulate_text};
use crate::access_log::AccessLog;
use crate::descriptor::Printable;
use crate::rules::RuleFiles;
use crate::simulate::report::{Refusal, Report};
use crate::simulate::{Replay, Simulation};

/// Replay an access log against rules, to see what they would refuse
///
/// Each line becomes a call through the domain's `from_request`, and is decided as the server would at the logged time.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  cupo simulate --rules examples/edge.yaml examples/access.log\n  \
                        cupo simulate --rules new.yaml --against current.yaml access.log.2.gz")]
pub(super) struct Args {
    /// A rule file, or a folder of *.yaml and *.yml files
    #[arg(long, env = "CUPO_RULES", value_name = "PATH")]
    rules: PathBuf,

    /// A log in common, combined, Envoy or JSON format, plain or gzipped; - or nothing for standard input
    log: Option<PathBuf>,

    /// Other rules, such as those in force; shows whom --rules newly refuses or newly admits
    #[arg(long, env = "CUPO_AGAINST", value_name = "PATH")]
    against: Option<PathBuf>,

    /// The domain to replay, if several have `from_request`
    #[arg(long, env = "CUPO_DOMAIN")]
    domain: Option<String>,

    /// How many clients each list names
    #[arg(long, env = "CUPO_CLIENTS", value_name = "N", default_value_t = 10)]
    clients: usize,

    /// List each refused line in place of the report
    #[arg(long, env = "CUPO_REFUSALS", conflicts_with = "against")]
    refusals: bool,

    /// Print JSON
    #[arg(long, env = "CUPO_JSON")]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let report = self.simulate()?;
        let Report { unreadable, counts, cut_short, .. } = &report;
        let broken_off = cut_short.as_ref().map(|cause| format!("{}: cannot be read to its end: {cause}", self.name()));
        if counts.calls == 0 {
            if let Some((line, reason)) = unreadable.first_line.zip(unreadable.reason.as_ref()) {
                return Err(format!("{}: no line can be read; line {line}: {reason}", self.name()).into());
            } else if let Some(error) = broken_off {
                return Err(error.into());
            }
        }
        match (self.refusals, self.json) {
            (true, _) => {}
            (false, true) => print(serde_json::to_string_pretty(&report)?)?,
            (false, false) => print(simulate_text::report(&report, self.against.as_deref()))?,
        }
        for warning in simulate_text::warnings(&report) {
            writeln!(io::stderr(), "warning: {warning}")?;
        }
        broken_off.map_or(Ok(ExitCode::SUCCESS), |error| Err(error.into()))
    }

    fn simulate(&self) -> Result<Report, Box<dyn Error>> {
        let rules = Replay::new(RuleFiles::at(&self.rules).load()?, self.domain.as_deref())?;
        let against = self.against.as_ref().map(|path| self.other_rules(path, &rules.domain().name)).transpose()?;
        let log = self.open().map_err(|error| format!("{}: {error}", self.name()))?;
        let mut out = BufWriter::new(io::stdout());
        let mut list = |refusal: Refusal<'_>| match self.json {
            true => writeln!(out, "{}", serde_json::to_string(&refusal)?),
            false => writeln!(out, "{}", simulate_text::refusal(&refusal)),
        };
        let on_refusal = if self.refusals { Some(&mut list as _) } else { None };
        let report = Simulation { rules, against, most_clients: self.clients, on_refusal }.run(log)?;
        out.flush()?;
        Ok(report)
    }

    /// The domain of the same name, or failing that the one that can be replayed.
    fn other_rules(&self, path: &Path, domain: &str) -> Result<Replay, Box<dyn Error>> {
        let rules = RuleFiles::at(path).load()?;
        let is_named = self.domain.is_some() || rules.domain(domain.as_bytes()).is_some();
        Ok(Replay::new(rules, is_named.then_some(domain)).map_err(|error| format!("--against: {error}"))?)
    }

    fn file(&self) -> Option<&Path> {
        self.log.as_deref().filter(|path| path.as_os_str() != "-")
    }

    fn name(&self) -> String {
        self.file().map_or("standard input".into(), |path| Printable(path.as_os_str().as_encoded_bytes()).to_string())
    }

    /// The bar goes to standard error, and only if that is a terminal.
    fn open(&self) -> Result<AccessLog<'static>, Box<dyn Error>> {
        let (source, size): (Box<dyn Read>, _) = match self.file() {
            Some(path) => {
                let file = File::open(path)?;
                let size = file.metadata()?.len();
                (Box::new(file), size)
            }
            None if self.log.is_none() && io::stdin().is_terminal() => return Err("name a log, or pipe one in".into()),
            None => (Box::new(io::stdin()), 0),
        };
        let (bar, template) = match size {
            _ if self.refusals && io::stdout().is_terminal() => (ProgressBar::hidden(), ""),
            0 => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
            size => (ProgressBar::new(size), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        };
        let bar = bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear);
        Ok(AccessLog::open(bar.wrap_read(source))?)
    }
}
