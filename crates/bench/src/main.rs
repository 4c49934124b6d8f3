//! Measures the cudaipc elements beside nvcodec's pair, `shmsink` and a bare socket, in one run.
//!
//! This process only coordinates. It starts copies of itself as the producers and consumers.

mod chart;
mod crew;
mod figures;
mod message;
mod report;
mod scenarios;
mod syscalls;
mod targets;
mod trial;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crew::Crew;
use figures::Figures;
use message::Clip;
use report::{Outcome, Report};
use scenarios::{Entry, Scenario};
use trial::Trial;

/// Measures the cudaipc plugin on GST_PLUGIN_PATH beside nvcodec's pair, shmsink and a bare socket.
///
/// The exit status is 1 if a measurement failed. A missed target is a result, and no failure.
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Options {
    /// The scenarios to run, with commas between them [default: all that can run here]
    #[arg(long, value_delimiter = ',', value_name = "SCENARIOS")]
    only: Vec<Scenario>,
    /// How many rounds each figure is the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Multiplies the time that each round measures for
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = factor)]
    time_scale: f64,
    /// An H.264 MP4 file for the decode scenario
    #[arg(long, value_name = "FILE")]
    clip: Option<PathBuf>,
    /// What decodes the clip into CUDA memory, in gst-launch syntax
    #[arg(long, default_value = "nvh264dec", value_name = "ELEMENTS")]
    decoder: String,
    /// Measures host memory only
    #[arg(long)]
    no_gpu: bool,
    /// Measures our elements beside this other build of the plugin, and beside no peer
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// A Python that has our package, for the scenario of many streams
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// Writes the results here, after every round
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draws the main figures here, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Shows the JSON of an earlier run, and measures nothing
    #[arg(long, value_name = "FILE")]
    show: Option<PathBuf>,
    #[arg(long, hide = true)]
    worker: bool,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it| (0.1..=1000.0).contains(it)).ok_or("give from 0.1 to 1000")
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if options.worker {
        return worker::serve().map(|()| ExitCode::SUCCESS);
    }
    let report = match &options.show {
        Some(file) => Report::load(file)?,
        None => run(&options)?,
    };
    print!("{report}");
    write(&report, &options)?;
    let has_failed = report.results.iter().any(|outcome| outcome.failure.is_some());
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn write(report: &Report, options: &Options) -> Result<()> {
    options.json.iter().try_for_each(|file| report.save(file))?;
    options.chart.iter().try_for_each(|file| {
        std::fs::write(file, chart::draw(report))
            .with_context(|| format!("cannot write {}", file.display()))
    })
}

fn run(options: &Options) -> Result<Report> {
    let start = Instant::now();
    let clip = options.clip.as_ref().map(|file| {
        let file = file.canonicalize().with_context(|| format!("no clip at {}", file.display()))?;
        anyhow::Ok(Clip { file, decoder: options.decoder.clone() })
    });
    let clip = clip.transpose()?;
    let mut crew = Crew::new(!options.no_gpu, options.python.clone(), options.baseline.as_deref())?;
    let arguments = std::env::args().skip(1).collect();
    let mut report = Report { machine: crew.machine.clone(), arguments, ..Report::default() };
    if let Some(reason) = &report.machine.no_gpu {
        eprintln!("Measuring host memory only: {reason}");
    }

    let chosen = if options.only.is_empty() { Scenario::value_variants() } else { &options.only };
    for scenario in chosen {
        let mut entries = scenario.entries(&report.machine, clip.as_ref());
        if options.baseline.is_some() {
            entries = scenarios::beside_baseline(entries);
        }
        if options.python.is_none() && entries.iter().any(|it| it.setup.transport.is_python()) {
            eprintln!("Python's ways to wait are skipped: they need --python");
            entries.retain(|it| !it.setup.transport.is_python());
        }
        if *scenario == Scenario::Media && !report.machine.has_unixfdsink {
            eprintln!("unixfdsink is skipped: this GStreamer has none");
        }
        let needs = if *scenario == Scenario::Decode { "a GPU and --clip" } else { "a GPU" };
        let note = if entries.is_empty() { format!(": skipped, needs {needs}") } else { "".into() };
        let name = scenario.to_possible_value().expect("none is hidden");
        eprintln!("[{:5.1} s] {}{note}", start.elapsed().as_secs_f64(), name.get_name());

        let first = report.results.len();
        report.results.extend(entries.iter().map(|it| Outcome::new(it.case, it.setup.transport)));
        for index in scenario.turns(&entries, options.rounds) {
            let outcome = &mut report.results[first + index];
            if outcome.failure.is_none() {
                outcome.add(run_round(&entries[index], &mut crew, options.time_scale));
                report.seconds = start.elapsed().as_secs_f64();
                report.targets = targets::judge(&report);
                write(&report, options)?;
            }
        }
    }
    Ok(report)
}

fn run_round(entry: &Entry, crew: &mut Crew, time_scale: f64) -> Result<Figures> {
    let Entry { case, setup, measure, time } = entry;
    let sockets = tempfile::tempdir_in(crew.directory.path())?;
    crew.occupy_gpu(setup)?;
    let workers = crew.workers(setup.transport, 1 + setup.consumers)?;
    let trial = Trial { setup, workers, figures: Figures::new() };
    let outcome = trial.run(*measure, time.mul_f64(time_scale), sockets.path());
    if let Err(error) = &outcome {
        eprintln!("{case}, {}: {error:#}", setup.transport.label());
    }
    if outcome.is_err() || setup.transport.is_python() {
        crew.dismiss(setup.transport, 1 + setup.consumers);
    }
    outcome
}
