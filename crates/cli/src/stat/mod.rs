//! `stat` and `top`: a publisher's figures.

mod prometheus;
mod report;
mod text;

use std::io::{self, IsTerminal};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Args;
use cudaipc::Address;

use crate::failure::{Failure, Status};
use crate::{print, print_json, seconds};
use report::{Report, Sample};

#[derive(Args)]
struct Watched {
    /// Each publisher's socket: a path, or @name
    #[arg(value_name = "ADDRESS", default_value = Address::DEFAULT)]
    addresses: Vec<Address>,
    /// The time over which the rate is measured
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// How long to wait for each answer
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    timeout: Duration,
}

#[derive(Args)]
pub struct StatOptions {
    #[command(flatten)]
    watched: Watched,
    /// Print at once, in Prometheus's text format
    #[arg(long, conflicts_with = "interval")]
    prometheus: bool,
}

#[derive(Args)]
pub struct TopOptions {
    #[command(flatten)]
    watched: Watched,
    /// Stop after this many updates
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Watched {
    /// Looks at each address once, with the rates since the `earlier` look, if there was one.
    fn look(&self, earlier: &[Report]) -> Vec<Report> {
        let is_first = |(index, address): &(usize, _)| !self.addresses[..*index].contains(address);
        let distinct = self.addresses.iter().cloned().enumerate().filter(is_first);
        let look = |(index, (_, address)): (usize, (usize, Address))| {
            let stats = cudaipc::observe(&address, self.timeout).map_err(Failure::at(&address));
            let sample = stats.map(|stats| Sample { stats, at: Instant::now() });
            Report::new(&address, sample, earlier.get(index))
        };
        distinct.enumerate().map(look).collect()
    }
}

pub fn stat(options: &StatOptions, json: bool) -> Result<Status, Failure> {
    if json && options.prometheus {
        return Err(Failure::new(Status::Usage, "choose one of --json and --prometheus"));
    }
    let mut reports = options.watched.look(&[]);
    if options.prometheus {
        print(&prometheus::metrics(&reports))?;
    } else {
        if reports.iter().any(|report| report.figures().is_some()) {
            sleep(options.watched.interval);
            reports = options.watched.look(&reports);
        }
        if json {
            reports.iter().try_for_each(print_json)?;
        } else {
            print(&text::pages(reports.iter().filter(|report| report.figures().is_some())))?;
        }
    }
    let statuses: Vec<_> =
        reports.iter().filter_map(Report::failure).map(Failure::report).collect();
    Ok(statuses.first().copied().unwrap_or(Status::Success))
}

/// A publisher that is absent is shown as such, since it may come back.
pub fn top(options: &TopOptions, json: bool) -> Result<Status, Failure> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
    let mut reports = Vec::new();
    for update in 0..options.count.unwrap_or(u64::MAX) {
        if update > 0 {
            sleep(options.watched.interval);
        }
        reports = options.watched.look(&reports);
        if json {
            reports.iter().try_for_each(print_json)?;
        } else if io::stdout().is_terminal() {
            print(&(CLEAR_SCREEN.to_owned() + &text::pages(reports.iter())))?;
        } else {
            print(&(text::pages(reports.iter()) + "\n"))?;
        }
    }
    Ok(Status::Success)
}
