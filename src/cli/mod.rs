//! The command line: one file for each subcommand.

mod admin_client;
mod ask;
mod balance;
mod check;
mod client_tls;
mod explain;
mod export;
mod import;
mod logging;
mod observe_flags;
mod output;
mod overrides;
mod plan;
mod reference_env;
mod reset;
mod secrets;
mod serve;
mod simulate;
mod simulate_text;
mod stated;
mod store_flags;
mod tls_flags;
mod top;
mod usage;
mod values;
mod webhook_secret;
mod xds_flags;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};

/// A rate-limit decision service for Envoy and other gateways
#[derive(Parser)]
#[command(name = "cupo", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    Check(check::Args),
    Ask(ask::Args),
    Explain(explain::Args),
    Simulate(simulate::Args),
    Top(top::Args),
    Usage(usage::Args),
    Reset(reset::Args),
    #[command(subcommand)]
    Override(overrides::Command),
    #[command(subcommand)]
    Plan(plan::Command),
    #[command(subcommand)]
    Balance(balance::Command),
    Export(export::Args),
    Import(import::Args),
    WebhookSecret(webhook_secret::Args),
}

/// Errors of every kind end the same way, as a message and exit code 1.
type Outcome = Result<ExitCode, Box<dyn Error>>;

impl Command {
    async fn run(self) -> Outcome {
        match self {
            Self::Serve(args) => args.run().await,
            Self::Check(args) => args.run(),
            Self::Ask(args) => args.run().await,
            Self::Explain(args) => args.run().await,
            Self::Simulate(args) => args.run(),
            Self::Top(args) => args.run().await,
            Self::Usage(args) => args.run().await,
            Self::Reset(args) => args.run().await,
            Self::Override(command) => command.run().await,
            Self::Plan(command) => command.run().await,
            Self::Balance(command) => command.run().await,
            Self::Export(args) => args.run().await,
            Self::Import(args) => args.run().await,
            Self::WebhookSecret(args) => args.run().await,
        }
    }
}

/// Lets the variable of a switch say `1`, `True`, `off` and the like.
fn with_lenient_switches(command: clap::Command) -> clap::Command {
    let lenient = |arg: Arg| match arg.get_action() {
        ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
        _ => arg,
    };
    command.mut_args(lenient).mut_subcommands(with_lenient_switches)
}

pub fn main() -> ExitCode {
    let mut matches = with_lenient_switches(Cli::command()).get_matches_from(reference_env::arguments());
    let command = Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit()).command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Box::from).and_then(|runtime| runtime.block_on(command.run())) {
        Ok(code) => code,
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}
