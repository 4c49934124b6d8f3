//! The `cudaipc` command. `docs/command.md` is its manual.

mod cat;
mod doctor;
mod failure;
mod snapshot;
mod stat;
mod verbose;
mod view;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgAction, Parser, Subcommand};
use serde::Serialize;

use failure::{Failure, Status};

/// Check a machine, and see inside a stream of shared frames.
#[derive(Parser)]
#[command(name = "cudaipc", version, after_help = Status::HELP)]
struct Arguments {
    /// Print JSON, one object on each line
    #[arg(long, global = true)]
    json: bool,
    /// Log connections and regions on stderr; with -vv, each frame too
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Pass frames between two processes in each kind of memory, and say what works here
    Doctor(doctor::Options),
    /// List the live streams in folders, without subscribing
    List(stat::list::Options),
    /// Print a publisher's statistics, without subscribing or disturbing it
    Stat(stat::StatOptions),
    /// Keep showing a publisher's statistics
    Top(stat::TopOptions),
    /// Save the newest frame as a PNG or JPEG picture
    Snapshot(snapshot::Options),
    /// Show a stream in a window
    View(view::Options),
    /// Write a stream to standard output as Y4M, for FFmpeg and others
    Cat(cat::Options),
    /// One end of one of the doctor's trials
    #[command(hide = true)]
    Trial(doctor::trial::Options),
}

fn main() -> ExitCode {
    let Arguments { json, verbose, command } = Arguments::parse();
    verbose::start(verbose);
    let outcome = match command {
        Command::Doctor(options) => doctor::run(&options, json),
        Command::List(options) => stat::list::run(&options, json),
        Command::Stat(options) => stat::stat(&options, json),
        Command::Top(options) => stat::top(&options, json),
        Command::Snapshot(options) => snapshot::run(&options, json),
        Command::View(options) => view::run(&options, json),
        Command::Cat(options) => cat::run(&options, json),
        Command::Trial(options) => doctor::trial::run(&options),
    };
    let status = outcome.unwrap_or_else(|failure| {
        if json {
            let _ = print_json(&failure);
        }
        failure.report()
    });
    ExitCode::from(status as u8)
}

/// Writes to stdout. A reader that has gone, as `head` does, ends the command quietly.
fn print(output: &(impl AsRef<[u8]> + ?Sized)) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        outcome => outcome.map_err(Failure::cannot("write the output")),
    }
}

/// Writes a line to stderr.
fn warn(text: impl Display) {
    let _ = writeln!(io::stderr(), "cudaipc: {text}");
}

fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    print(&(serde_json::to_string(value).map_err(Failure::cannot("write JSON"))? + "\n"))
}

/// Parses a positive number of seconds.
fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.001 to 86400")
}

/// A number of seconds, for people.
fn span(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
