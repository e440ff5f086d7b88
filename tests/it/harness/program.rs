//! Child processes that end with their test.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// Long enough for a busy machine. It only bounds how long a failing test takes.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for something that should happen at once.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("timed out")
}

/// Polls until `attempt` gives a value.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// For programs that cannot take port 0. It is below the ports that the kernel hands out, so nothing takes it by chance.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate =
        || (11_000 + (std::process::id() % 40 * 500 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(candidate).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Also looks in /usr/sbin, which Debian leaves off a user's `PATH`.
pub fn system_command(program: &str) -> Command {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin");
    let mut command = Command::new(program);
    command.env("PATH", path);
    command
}

/// Runs the test `name` again in a process of its own, started through `wrapper`, and fails if that run does.
/// Returns true only in that process.
pub fn runs_alone(name: &str, wrapper: &[&str]) -> bool {
    const ALONE: &str = "CUPO_TEST_ALONE";
    if env::var_os(ALONE).is_some() {
        return true;
    }
    let mut command = system_command("env");
    command.args(wrapper).arg(env::current_exe().unwrap()).args(["--include-ignored", "--exact", name]);
    let run = command.env(ALONE, "1").output().unwrap();
    let [report, errors] = [&run.stdout, &run.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(report.contains("ok. 1 passed"), "{report}{errors}");
    false
}

/// Killed when dropped. Its output is shown if the test fails.
pub struct Program {
    child: Child,
    output: NamedTempFile,
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(file()).stderr(file()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())), output }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// In bytes. Linux only.
    pub fn resident_memory(&self) -> u64 {
        self.memory("VmRSS:")
    }

    /// The most that was ever resident, in bytes. Linux only.
    pub fn peak_memory(&self) -> u64 {
        self.memory("VmHWM:")
    }

    fn memory(&self, label: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kibibytes = status.split_whitespace().skip_while(|word| *word != label).nth(1);
        kibibytes.expect("the program is running").parse::<u64>().unwrap() * 1024
    }

    /// Standard output and error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    async fn while_running<T>(&mut self, what: &str, attempt: impl Fn(&Self) -> Option<T>) -> T {
        eventually(what, async || {
            let ended = self.child.try_wait().unwrap();
            let found = attempt(self);
            assert!(found.is_some() || ended.is_none(), "the program ended before {what}");
            found
        })
        .await
    }

    /// Returns the first whole line that holds `text`.
    pub async fn wait_for_line(&mut self, text: &str) -> String {
        let find = |this: &Self| {
            let output = this.output();
            output.split_inclusive('\n').find(|line| line.contains(text) && line.ends_with('\n')).map(str::to_owned)
        };
        self.while_running(&format!("it printed {text:?}"), find).await
    }

    pub async fn wait_for_port(&mut self, port: u16) {
        self.while_running("its port opened", |_| TcpStream::connect(("127.0.0.1", port)).ok()).await;
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the program ended", async || self.child.try_wait().unwrap()).await
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            eprintln!(
                "--- the last output of a child process:\n{}",
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
