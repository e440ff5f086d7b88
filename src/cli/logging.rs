//! Logs, to standard error.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub(super) struct Logging {
    /// The least level that is logged: error, warn, info, debug or off
    #[arg(long, env = "CUPO_LOG_LEVEL", value_name = "LEVEL", default_value = "info", value_parser = level)]
    pub log_level: LevelFilter,

    /// Text for people, or one JSON object to a line
    #[arg(long, env = "CUPO_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// Templates write an empty variable for one that is not set.
fn level(text: &str) -> Result<LevelFilter, &'static str> {
    if text.is_empty() {
        Ok(LevelFilter::INFO)
    } else {
        text.parse().or(Err("expected error, warn, info, debug or off"))
    }
}

impl Logging {
    pub fn start(&self) {
        // At lower levels the libraries log frames and headers, which hold API keys.
        let libraries = self.log_level.min(LevelFilter::ERROR);
        let filter = Targets::new().with_default(libraries).with_target("cupo", self.log_level);
        // These repeat a failed write or connection dozens of times. The store reports it once.
        let filter = filter.with_target("sled", LevelFilter::OFF).with_target("redis", LevelFilter::OFF);
        let layer =
            tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
        let layer = match self.log_format {
            LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(layer).init();
    }
}
