//! The arithmetic: from stamps and counters to named figures.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::message::Stamp;

/// Each name ends in its unit, unless it is a count.
pub type Figures = BTreeMap<String, f64>;

pub fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// The smallest value that at least `share` of the values do not exceed.
pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).max(1) - 1]
}

/// The median of each figure over the rounds. A loss in any round must show, so those are summed.
pub fn summary(rounds: &[Figures]) -> Figures {
    let mut values = BTreeMap::<_, Vec<f64>>::new();
    for (name, value) in rounds.iter().flatten() {
        values.entry(name.clone()).or_default().push(*value);
    }
    let sum_up = |(name, mut values): (String, Vec<f64>)| {
        let is_loss = name.starts_with("dropped") || name == "copied";
        (name, if is_loss { values.iter().sum() } else { percentile(&mut values, 0.5) })
    };
    values.into_iter().map(sum_up).collect()
}

/// The latencies of the frames that were sent during `window`, matched by the number in their pixels.
pub fn latencies(sent: &[Stamp], received: &[Stamp], window: Range<Duration>) -> Result<Figures> {
    let by_number: HashMap<_, _> = sent.iter().map(|stamp| (stamp.number, stamp)).collect();
    let (mut handoff, mut usable, mut push) = (Vec::new(), Vec::new(), Vec::new());
    let mut last = 0;
    for arrival in received.iter().filter(|arrival| arrival.at >= window.start) {
        let number = arrival.number;
        ensure!(number > last, "a frame held the stale picture {number}, after {last}");
        last = number;
        let departure = by_number.get(&number).context("a frame held a picture never sent")?;
        ensure!(departure.at <= arrival.at, "a frame was overwritten with picture {number}");
        if window.contains(&departure.at) {
            handoff.push(micros(arrival.at - departure.at));
            usable.push(micros(arrival.done - departure.at));
            push.push(micros(departure.done - departure.at));
        }
    }
    ensure!(!handoff.is_empty(), "no frame arrived while the clock ran");
    Ok(Figures::from([
        ("handoff_p50_us".into(), percentile(&mut handoff, 0.5)),
        ("handoff_p99_us".into(), percentile(&mut handoff, 0.99)),
        ("usable_p50_us".into(), percentile(&mut usable, 0.5)),
        ("usable_p99_us".into(), percentile(&mut usable, 0.99)),
        ("push_p50_us".into(), percentile(&mut push, 0.5)),
    ]))
}

/// Frames per second, leaving out the first tenth, in which pools fill.
pub fn rate(stamps: &[Stamp]) -> Result<f64> {
    ensure!(stamps.len() >= 20, "only {} frames came through; 20 are needed", stamps.len());
    let steady = &stamps[stamps.len() / 10..];
    Ok((steady.len() - 1) as f64 / (steady[steady.len() - 1].at - steady[0].at).as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamps(frames: &[(u32, u64)]) -> Vec<Stamp> {
        let stamp = |&(number, at): &(u32, u64)| Stamp {
            number,
            at: Duration::from_secs(at),
            done: Duration::from_secs(at + 1),
        };
        frames.iter().map(stamp).collect()
    }

    const ALWAYS: Range<Duration> = Duration::ZERO..Duration::MAX;

    #[test]
    fn a_dropped_frame_does_not_shift_the_latency_of_the_rest() {
        let sent = stamps(&[(1, 10), (2, 20), (3, 30)]);
        let figures = latencies(&sent, &stamps(&[(1, 12), (3, 35)]), ALWAYS).unwrap();
        assert_eq!(figures["handoff_p50_us"], 2e6);
        assert_eq!(figures["handoff_p99_us"], 5e6);
        assert_eq!(figures["usable_p99_us"], 6e6);
    }

    #[test]
    fn a_stale_or_overwritten_picture_fails_the_trial() {
        let sent = stamps(&[(1, 10), (2, 20)]);
        assert!(latencies(&sent, &stamps(&[(1, 12), (1, 22)]), ALWAYS).is_err());
        assert!(latencies(&sent, &stamps(&[(2, 12)]), ALWAYS).is_err());
    }

    #[test]
    fn a_drop_in_one_round_is_not_hidden_by_the_median() {
        let round = |value| Figures::from([("dropped".into(), value), ("fps".into(), value)]);
        let summary = summary(&[round(0.0), round(7.0), round(0.0)]);
        assert_eq!((summary["dropped"], summary["fps"]), (7.0, 0.0));
    }
}
