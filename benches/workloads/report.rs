//! Figures, and the table that shows them.

use std::fmt::Display;
use std::time::Duration;

pub fn heading(workload: &str, what: impl Display) {
    println!("\n{workload}: {what}");
}

pub fn row(label: &str, cells: impl IntoIterator<Item = impl Display>) {
    let cells: String = cells.into_iter().map(|cell| format!("{cell:>15}")).collect();
    println!("  {label:<38}{cells}");
}

/// A row with one cell for each of `columns`.
pub fn compare<T>(label: &str, columns: &[T], cell: impl Fn(&T) -> String) {
    row(label, columns.iter().map(cell));
}

pub fn millis(time: Duration) -> String {
    format!("{:.3} ms", time.as_secs_f64() * 1e3)
}

pub fn seconds(time: Duration) -> String {
    format!("{:.3} s", time.as_secs_f64())
}

pub fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

pub fn percent(share: f64) -> String {
    format!("{:.2} %", share * 100.0)
}

/// Measured times, in ascending order.
pub struct Times(Vec<Duration>);

impl Times {
    pub fn new(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        Self(times)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By nearest rank. Panics if nothing was measured.
    pub fn percentile(&self, percent: usize) -> Duration {
        self.0[(self.0.len() * percent).div_ceil(100).saturating_sub(1)]
    }

    pub fn median(&self) -> Duration {
        self.percentile(50)
    }

    pub fn print(&self) {
        row("samples", [self.count()]);
        for (label, percent) in PERCENTILES {
            row(label, [millis(self.percentile(percent))]);
        }
    }
}

pub const PERCENTILES: [(&str, usize); 3] = [("p50", 50), ("p99", 99), ("max", 100)];
