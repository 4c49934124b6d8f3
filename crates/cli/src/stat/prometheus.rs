//! Reports in Prometheus's text format.

use std::collections::BTreeMap;

use cudaipc::StreamState;

use super::report::{Report, Statistics, Subscriber};

/// The lines of each metric, which must stay together.
#[derive(Default)]
struct Metrics(BTreeMap<&'static str, String>);

impl Metrics {
    fn add(&mut self, name: &'static str, help: &str, labels: &str, value: impl ToString) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let heading = || format!("# HELP cudaipc_{name} {help}\n# TYPE cudaipc_{name} {kind}\n");
        let line = format!("cudaipc_{name}{{{labels}}} {}\n", value.to_string());
        self.0.entry(name).or_insert_with(heading).push_str(&line);
    }

    fn publisher(&mut self, at: &str, it: &Statistics) {
        let about = labels(&[
            ("format", it.format.as_deref().unwrap_or_default()),
            ("ipc_mode", it.ipc_mode.unwrap_or_default()),
            ("delivery", &it.delivery),
        ]);
        self.add("info", "What the publisher sends.", &format!("{at},{about}"), 1);
        for state in StreamState::NAMES {
            let (labels, is_so) = (format!("{at},state=\"{state}\""), u8::from(*state == it.state));
            self.add("state", "1 for the state that the stream is in.", &labels, is_so);
        }
        if let Some(age) = it.frame_age_seconds {
            self.add(
                "frame_age_seconds",
                "The time since the newest frame was published.",
                at,
                age,
            );
        }
        for (name, help, value) in [
            ("frames_sent_total", "Frames published.", it.sent),
            ("frames_fenced_total", "Frames announced while the GPU wrote them.", it.fenced),
            ("frames_dropped_total", "Frames missed, summed over subscribers.", it.dropped),
            ("frames_copied_total", "Copies made before publishing.", it.copied),
            ("regions", "Shared allocations.", it.regions),
            ("region_bytes", "The size of the shared allocations.", it.region_bytes),
            ("subscribers", "Present subscribers.", it.subscribers.len() as u64),
        ] {
            self.add(name, help, at, value);
        }
        for (reason, count) in &it.copy_reasons {
            let labels = format!("{at},{}", labels(&[("reason", reason)]));
            self.add("copy_reasons_total", "Copies, for each reason.", &labels, count);
        }
        for it in &it.former_subscribers {
            let help = "Frames that it still has on loan, after it has left.";
            self.add("former_subscriber_frames_held", help, &who(at, it), it.held);
        }
        for it in &it.subscribers {
            let who = who(at, it);
            // A frame on loan may yet be skipped and leave `sent`, and a counter must never fall.
            let used = it.sent.saturating_sub(it.held.into());
            for (name, help, value) in [
                ("subscriber_frames_sent_total", "Frames that it has used and released.", used),
                ("subscriber_frames_dropped_total", "Frames that it missed.", it.dropped),
                ("subscriber_events_dropped_total", "Events that it missed.", it.dropped_events),
                ("subscriber_frames_held", "Frames that it has on loan.", it.held.into()),
                ("subscriber_window_frames", "The most that it may hold.", it.window.into()),
                ("subscriber_holds_up", "Whether it holds the stream up.", it.holds_up.into()),
            ] {
                self.add(name, help, &who, value);
            }
            if let Some(latency) = it.latency_seconds {
                let help = "From publishing to delivery, for its last frame.";
                self.add("subscriber_latency_seconds", help, &who, latency);
            }
        }
    }
}

/// The labels of a subscriber, after those of its publisher.
fn who(at: &str, it: &Subscriber) -> String {
    let (id, pid) = (it.id.to_string(), it.pid.map(|pid| pid.to_string()).unwrap_or_default());
    format!("{at},{}", labels(&[("id", &id), ("name", &it.name), ("pid", &pid)]))
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let label = |(name, value): &(&str, &str)| {
        let value = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        format!("{name}=\"{value}\"")
    };
    pairs.iter().map(label).collect::<Vec<_>>().join(",")
}

pub fn metrics(reports: &[Report]) -> String {
    let mut metrics = Metrics::default();
    for report in reports {
        let at = labels(&[("address", &report.address.to_string())]);
        metrics.add(
            "up",
            "Whether a publisher answered.",
            &at,
            u8::from(report.statistics().is_some()),
        );
        if let Some(statistics) = report.statistics() {
            metrics.publisher(&at, statistics);
        }
    }
    metrics.0.into_values().collect()
}
