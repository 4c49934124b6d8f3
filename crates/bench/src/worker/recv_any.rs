//! Reads every stream on one thread with `Subscriber::recv_any`, as C's `next_of` does.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cudaipc::{Error, Frame, Item, Subscriber};

use super::End;
use super::tally::Tally;
use crate::message::{Setup, address};

/// How often the thread looks whether the trial is over.
const HALT_TIME: Duration = Duration::from_secs(1);

/// The first end has the thread.
pub fn consume(setup: &Setup, directory: &Path) -> Result<Vec<End>> {
    let (mut subscribers, mut ends) = (Vec::new(), Vec::new());
    for index in 0..setup.streams {
        let address = address(directory, index).to_string_lossy().parse()?;
        subscribers.push(Subscriber::new(&address, Default::default())?);
        ends.push(End { tally: Tally::new(setup), pipeline: None, thread: None });
    }
    let tallies: Vec<_> = ends.iter().map(|end| end.tally.clone()).collect();
    ends[0].thread = Some(ends[0].tally.spawn(move |first| {
        let mut subscribers: Vec<_> = subscribers.iter_mut().collect();
        let mut kept: Vec<Option<Frame>> = tallies.iter().map(|_| None).collect();
        while !first.is_halted() {
            let (index, item) = match Subscriber::recv_any(&mut subscribers, Some(HALT_TIME)) {
                Err(Error::Timeout) => continue,
                found => found?,
            };
            if let Item::Frame(frame) = item? {
                tallies[index].frame(|| Ok(0))?;
                kept[index] = Some(frame);
            }
        }
        Ok(())
    }));
    Ok(ends)
}
