//! The terminal, taken over until the command ends.

use std::io::{self, Read, Write};
use std::{env, thread};

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::sync::mpsc::{self, Receiver};

use super::frame::{Line, Size, Style};

pub(super) const CONTROL_C: u8 = 3;

/// The alternate screen, no cursor, and long lines cut rather than wrapped.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

pub(super) struct Screen {
    pub keys: Receiver<u8>,
    /// `None` if the input is not a terminal.
    modes: Option<Termios>,
    coloured: bool,
}

fn write(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        let (press, keys) = mpsc::channel(16);
        let coloured = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let screen = Self { keys, modes: tcgetattr(io::stdin()).ok(), coloured };
        if let Some(mut modes) = screen.modes.clone() {
            // Without signals from keys, since stopping on Ctrl-Z would leave the shell on this screen.
            modes.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG);
            tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
            thread::spawn(move || {
                io::stdin().lock().bytes().map_while(Result::ok).try_for_each(|key| press.blocking_send(key))
            });
        }
        write(ENTER)?;
        Ok(screen)
    }

    pub fn size(&self) -> Size {
        let known = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        known.map_or(Size { columns: 80, rows: 24 }, |size| Size {
            columns: size.ws_col.into(),
            rows: size.ws_row.into(),
        })
    }

    pub fn show(&self, lines: &[Line]) -> io::Result<()> {
        let columns = self.size().columns;
        let line = |Line { text, style }: &Line| {
            let code = match style {
                Style::Heading => "1",
                Style::Faint => "2",
                Style::Calls if self.coloured => "36",
                Style::Alarm if self.coloured => "31",
                Style::Shadow if self.coloured => "33",
                _ => "0",
            };
            format!("\x1b[2K\x1b[{code}m{}\x1b[0m", text.chars().take(columns).collect::<String>())
        };
        write(&format!("\x1b[H{}\x1b[J", lines.iter().map(line).collect::<Vec<_>>().join("\r\n")))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = write(LEAVE);
        if let Some(modes) = &self.modes {
            _ = tcsetattr(io::stdin(), OptionalActions::Now, modes);
        }
    }
}
