//! `cupo top`.

mod chart;
mod frame;
mod screen;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use self::frame::{Line, Size};
use self::screen::Screen;
use super::Outcome;
use super::admin_client::{AdminFlags, Client, answer};
use super::values::duration;
use crate::proto::cupo::{StatusRequest, StatusResponse};

/// Watch calls and refusals by rule, the heaviest clients, and what matches nothing
///
/// On a terminal it refreshes until you press q; space pauses. Otherwise it prints one frame.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  cupo top\n  cupo top --json | jq .mostRefusedClients")]
pub(super) struct Args {
    /// Print one frame, also on a terminal
    #[arg(long, env = "CUPO_ONCE")]
    once: bool,

    /// The time between refreshes
    #[arg(long, env = "CUPO_INTERVAL", value_name = "TIME", default_value = "1s", value_parser = duration)]
    interval: Duration,

    #[command(flatten)]
    admin: AdminFlags,
}

async fn fetch(client: &mut Client) -> io::Result<StatusResponse> {
    answer(client.status(StatusRequest {}).await)
}

impl Args {
    pub async fn run(self) -> Outcome {
        let mut client = self.admin.connect().await?;
        let status = fetch(&mut client).await?;
        if self.once || self.admin.json || !io::stdout().is_terminal() {
            return self.admin.show("StatusResponse", status, |status| {
                let lines = frame::draw(&status, &self.admin.admin, Size::UNBOUNDED);
                lines.into_iter().map(|line| line.text).collect::<Vec<_>>().join("\n")
            });
        }
        self.watch(client, status).await
    }

    /// A server that goes away is waited for, with its last figures left on the screen.
    async fn watch(&self, mut client: Client, mut status: StatusResponse) -> Outcome {
        let mut resized = signal(SignalKind::window_change())?;
        let (mut interrupted, mut terminated) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut screen = Screen::enter()?;
        let (mut paused, mut trouble) = (false, None);
        loop {
            let size = screen.size();
            let mut lines = frame::draw(&status, &self.admin.admin, Size { rows: size.rows.saturating_sub(1), ..size });
            lines.push(match &trouble {
                Some(error) => Line::alarm(format!("stale: {error}")),
                None => Line::faint(if paused { "paused: space resumes, q quits" } else { "q quits, space pauses" }),
            });
            screen.show(&lines)?;
            let next = async {
                sleep(self.interval).await;
                fetch(&mut client).await
            };
            tokio::select! {
                fetched = next, if !paused => trouble = fetched.map(|fresh| status = fresh).err(),
                Some(key) = screen.keys.recv() => match key {
                    b'q' | b'Q' | screen::CONTROL_C => break,
                    b' ' => paused = !paused,
                    _ => {}
                },
                _ = resized.recv() => {}
                _ = interrupted.recv() => break,
                _ = terminated.recv() => break,
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
