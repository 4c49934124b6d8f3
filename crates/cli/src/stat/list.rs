//! `list`: the live streams in folders.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use cudaipc::Pattern;

use super::report::Report;
use super::{places, text};
use crate::failure::{Failure, Status};
use crate::{print, print_json, seconds, warn};

#[derive(Args)]
pub struct Options {
    /// Where to look: a folder, or a pattern such as '/run/site/cam*' [default: the folders in
    /// CUDAIPC_PATH, or else that of the default address]
    #[arg(value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// How long to wait for the answers
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    timeout: Duration,
}

/// A publisher that does not answer is part of the list, and no failure.
pub fn run(options: &Options, json: bool) -> Result<Status, Failure> {
    let patterns = match &options.folders[..] {
        [] => Pattern::defaults(),
        folders => folders.iter().map(|it| places::pattern(it)).collect::<Result<_, _>>()?,
    };
    let streams = cudaipc::list_streams(&patterns, options.timeout)?.into_iter();
    let reports: Vec<_> = streams.map(|it| Report::new((it.address, it.status), &[])).collect();
    if reports.is_empty() {
        warn(places::nothing_at(&patterns));
    } else if json {
        reports.iter().try_for_each(print_json)?;
    } else {
        print(&text::list(&reports))?;
    }
    Ok(Status::Success)
}
