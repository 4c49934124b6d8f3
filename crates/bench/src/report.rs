//! The results of a run, as JSON and as tables.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::figures::{self, Figures};
use crate::message::{Machine, Transport};
use crate::targets::{self, Target};

/// One transport in one case.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub case: String,
    pub transport: Transport,
    /// The median of the rounds. It is empty after a failure.
    pub figures: Figures,
    pub rounds: Vec<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl Outcome {
    pub fn new(case: &str, transport: Transport) -> Self {
        let (figures, rounds) = Default::default();
        Self { case: case.into(), transport, figures, rounds, failure: None }
    }

    pub fn add(&mut self, round: Result<Figures>) {
        match round {
            Ok(figures) => {
                let to_three_places = |(name, it): (_, f64)| (name, (it * 1e3).round() / 1e3);
                self.rounds.push(figures.into_iter().map(to_three_places).collect());
                self.figures = figures::summary(&self.rounds);
            }
            Err(error) => {
                self.failure = Some(format!("{error:#}"));
                self.figures.clear();
            }
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub machine: Machine,
    pub arguments: Vec<String>,
    pub seconds: f64,
    pub targets: Vec<Target>,
    pub results: Vec<Outcome>,
}

impl Report {
    pub fn load(file: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice::<Self>(&std::fs::read(file)?)?);
        let mut report = read().with_context(|| format!("cannot read {}", file.display()))?;
        report.targets = targets::judge(&report);
        Ok(report)
    }

    /// Replaces the file in one step, so that a run which is killed leaves a whole one.
    pub fn save(&self, file: &Path) -> Result<()> {
        let draft = file.with_extension("json.part");
        std::fs::write(&draft, serde_json::to_string_pretty(self)? + "\n")
            .and_then(|()| std::fs::rename(&draft, file))
            .with_context(|| format!("cannot write {}", file.display()))
    }

    pub fn figure(&self, case: &str, transport: Transport, name: &str) -> Option<f64> {
        let outcome = self.results.iter().find(|it| it.case == case && it.transport == transport);
        outcome?.figures.get(name).copied()
    }

    /// The card and the versions, in a line.
    pub fn setting(&self) -> String {
        let Machine { gpu, driver, gstreamer, cores, .. } = &self.machine;
        let driver = driver.as_ref().map(|it| format!(", driver {it}")).unwrap_or_default();
        format!("{}{driver}, {gstreamer}, {cores} cores", gpu.as_deref().unwrap_or("No GPU"))
    }
}

/// A figure, to the digits that mean something.
pub fn number(value: f64) -> String {
    if value.abs() >= 1000.0 {
        let digits = format!("{value:.0}");
        let (high, low) = digits.split_at(digits.len() - 3);
        format!("{},{low}", number(high.parse().expect("these are digits")))
    } else if value.abs() >= 100.0 || value.fract() == 0.0 {
        format!("{value:.0}")
    } else {
        format!("{value:.0$}", if value.abs() >= 10.0 { 1 } else { 2 })
    }
}

/// A Markdown table whose columns line up. The first row is its head.
fn table(out: &mut impl Write, mut rows: Vec<Vec<String>>) -> fmt::Result {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..rows[0].len()).filter_map(width).collect();
    rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    writeln!(out)?;
    for row in rows {
        row.iter().zip(&widths).try_for_each(|(cell, width)| write!(out, "| {cell:width$} "))?;
        writeln!(out, "|")?;
    }
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.setting())?;
        let measured: Vec<_> = self.results.iter().filter(|it| !it.figures.is_empty()).collect();
        let kind = |it: &Outcome| {
            ["handoff_p50_us", "heap_mib", "cpu_us", "producer_syscalls", "peak_gpu_mib"]
                .map(|name| it.figures.contains_key(name))
        };
        let kinds: BTreeSet<_> = measured.iter().map(|it| kind(it)).collect();
        for wanted in kinds.into_iter().rev() {
            let alike = || measured.iter().filter(|it| kind(it) == wanted);
            let names: BTreeSet<_> = alike().flat_map(|it| it.figures.keys().cloned()).collect();
            let mut rows = vec![vec!["case".into(), "transport".into()]];
            rows[0].extend(names.iter().cloned());
            for outcome in alike() {
                let cell = |name| outcome.figures.get(name).map_or(String::new(), |it| number(*it));
                let heading = [outcome.case.clone(), outcome.transport.label().into()];
                rows.push(heading.into_iter().chain(names.iter().map(cell)).collect());
            }
            table(f, rows)?;
        }

        let mut rows = vec![["Measure", "Target", "Result", "Verdict"].map(String::from).to_vec()];
        rows.extend(self.targets.iter().map(|Target { measure, target, result, met }| {
            let verdict = if *met { "met" } else { "MISSED" };
            vec![measure.clone(), target.clone(), result.clone(), verdict.into()]
        }));
        table(f, rows)?;
        for Outcome { case, transport, failure, .. } in &self.results {
            if let Some(failure) = failure {
                writeln!(f, "FAILED: {case}, {}: {failure}", transport.label())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_keep_three_digits_and_group_thousands() {
        let shown = [0.0, 1.234, 47.26, 460.4, 2677.0, 1_002_003.0].map(super::number);
        assert_eq!(shown, ["0", "1.23", "47.3", "460", "2,677", "1,002,003"]);
    }
}
