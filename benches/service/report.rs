//! Chooses the rows to run, and prints each as soon as it is measured.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use crate::measure::Figures;
use crate::support::megabytes;

const HEADER: &str = "| Scenario | Calls/s | Server CPU | p50 | p99 | Max | Memory, MB | Driver CPU | Note |
|---|--:|--:|--:|--:|--:|--:|--:|---|";

pub struct Report {
    filters: Vec<String>,
    title: &'static str,
    /// Taken when the table's first row is printed.
    introduction: Option<&'static str>,
    measured: usize,
    failed: usize,
}

impl Report {
    pub fn new(filters: &[String]) -> Self {
        let filters = filters.iter().map(|filter| filter.to_lowercase()).collect();
        Self { filters, title: "", introduction: None, measured: 0, failed: 0 }
    }

    pub fn table(&mut self, title: &'static str, introduction: &'static str) {
        (self.title, self.introduction) = (title, Some(introduction));
    }

    /// Returns the figures unless the row was left out or failed.
    pub fn row(&mut self, name: &str, measure: impl FnOnce() -> Figures) -> Option<Figures> {
        self.rows([name], || [measure()]).map(|[figures]| figures)
    }

    /// Rows that share a server, and so run together. A panic fails these rows alone.
    pub fn rows<const N: usize>(
        &mut self,
        names: [&str; N],
        measure: impl FnOnce() -> [Figures; N],
    ) -> Option<[Figures; N]> {
        let text = format!("{}: {}", self.title, names.join("\n")).to_lowercase();
        if !self.filters.is_empty() && !self.filters.iter().any(|filter| text.contains(filter)) {
            return None;
        }
        if let Some(introduction) = self.introduction.take() {
            println!("\n## {}\n\n{introduction}\n\n{HEADER}", self.title);
        }
        let Ok(measured) = catch_unwind(AssertUnwindSafe(measure)) else {
            names.iter().for_each(|name| println!("| {name} | | | | | | | | FAILED |"));
            self.failed += N;
            return None;
        };
        names.iter().zip(&measured).for_each(|(name, figures)| print_row(name, figures));
        self.measured += N;
        Some(measured)
    }

    pub fn finish(self) -> ExitCode {
        match (self.measured, self.failed) {
            (0, 0) => eprintln!("no row matches --only"),
            (_, 0) => return ExitCode::SUCCESS,
            (_, failed) => eprintln!("{failed} rows failed"),
        }
        ExitCode::FAILURE
    }
}

fn print_row(name: &str, figures: &Figures) {
    let Figures { server_cpu, driver_cpu, note, .. } = figures;
    let per_second = grouped((figures.per_second / 100.0).round() as u64 * 100);
    let [p50, p99, max] = [figures.p50, figures.p99, figures.max].map(|time| grouped(time.into()));
    let memory = grouped(megabytes(figures.resident_bytes).round() as u64);
    println!(
        "| {name} | {per_second} | {server_cpu:.2} | {p50} | {p99} | {max} | {memory} | {driver_cpu:.2} | {note} |"
    );
}

pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
