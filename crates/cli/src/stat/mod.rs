//! `stat`, `top` and `list`: publishers' states and statistics.

pub mod list;
mod places;
mod prometheus;
mod report;
mod server;
mod text;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use clap::Args;

use crate::failure::{Failure, Status};
use crate::{print, print_json, seconds};
use places::Places;
use report::Report;

#[derive(Args, Clone)]
struct Watched {
    /// Each publisher's socket (a path, or @name), or a folder or a pattern of them [default: the
    /// folders in CUDAIPC_PATH, or else /tmp/gst.cuda.ipc]
    #[arg(value_name = "ADDRESS", value_parser = any_path)]
    names: Vec<PathBuf>,
    /// The time over which the rate is measured
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// How long to wait for each answer
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    timeout: Duration,
}

/// Takes an empty path too, since the core has a better message for that.
fn any_path(text: &str) -> Result<PathBuf, std::convert::Infallible> {
    Ok(text.into())
}

#[derive(Args)]
pub struct StatOptions {
    #[command(flatten)]
    watched: Watched,
    /// Print at once, in Prometheus's text format
    #[arg(long, conflicts_with = "interval")]
    prometheus: bool,
    /// Keep serving that format over HTTP, at /metrics
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "interval")]
    #[arg(value_parser = server::socket_address)]
    listen: Option<SocketAddr>,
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
    /// Looks at each stream, with the rates since the `earlier` look, if there was one.
    fn look(&self, earlier: &[Report]) -> Result<Vec<Report>, Failure> {
        let answers = Places::new(&self.names)?.ask(self.timeout)?;
        Ok(answers.into_iter().map(|answer| Report::new(answer, earlier)).collect())
    }

    /// Looks again, after the interval, at the publishers that answered.
    fn measure_rates(&self, reports: &mut [Report]) -> Result<(), Failure> {
        let answered: Vec<_> = reports.iter_mut().filter(|it| it.statistics().is_some()).collect();
        let addresses: Vec<_> = answered.iter().map(|it| it.address.clone()).collect();
        if !addresses.is_empty() {
            sleep(self.interval);
        }
        let statuses = cudaipc::observe_all(&addresses, self.timeout)?;
        for (report, answer) in answered.into_iter().zip(addresses.into_iter().zip(statuses)) {
            *report = Report::new(answer, std::slice::from_ref(report));
        }
        Ok(())
    }

    fn nothing_found(&self) -> Result<String, Failure> {
        Ok(places::nothing_at(&Places::new(&self.names)?.patterns))
    }
}

pub fn stat(options: &StatOptions, json: bool) -> Result<Status, Failure> {
    let watched = options.watched.clone();
    if json && (options.prometheus || options.listen.is_some()) {
        let other = if options.prometheus { "--prometheus" } else { "--listen" };
        return Err(Failure::new(Status::Usage, format!("choose one of --json and {other}")));
    } else if let Some(address) = options.listen {
        // A name that can never work is refused now, and not at the first scrape.
        Places::new(&watched.names)?;
        return server::serve(address, move || Ok(prometheus::metrics(&watched.look(&[])?)));
    }
    let mut reports = watched.look(&[])?;
    if reports.is_empty() {
        return Err(Failure::new(Status::NoPublisher, watched.nothing_found()?));
    } else if options.prometheus {
        print(&prometheus::metrics(&reports))?;
    } else {
        watched.measure_rates(&mut reports)?;
        if json {
            reports.iter().try_for_each(print_json)?;
        } else {
            print(&text::pages(reports.iter().filter(|report| report.statistics().is_some())))?;
        }
    }
    let statuses: Vec<_> =
        reports.iter().filter_map(Report::failure).map(Failure::report).collect();
    Ok(statuses.first().copied().unwrap_or(Status::Success))
}

/// A publisher that is absent is shown as such, since it may come back.
pub fn top(options: &TopOptions, json: bool) -> Result<Status, Failure> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
    let (watched, mut reports) = (&options.watched, Vec::new());
    for update in 0..options.count.unwrap_or(u64::MAX) {
        if update > 0 {
            sleep(watched.interval);
        }
        reports = watched.look(&reports)?;
        if json {
            reports.iter().try_for_each(print_json)?;
            continue;
        }
        // The pages of a whole folder would not fit on a screen.
        let screen = if reports.is_empty() {
            watched.nothing_found()? + "\n"
        } else if Places::new(&watched.names)?.patterns.is_empty() {
            text::pages(reports.iter())
        } else {
            text::list(&reports)
        };
        let is_terminal = cudaipc::unstable::has_terminal();
        print(&if is_terminal { CLEAR_SCREEN.to_owned() + &screen } else { screen + "\n" })?;
    }
    Ok(Status::Success)
}
