//! Reports in Prometheus's text format.

use std::collections::BTreeMap;

use super::report::{Figures, Report};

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

    fn publisher(&mut self, at: &str, it: &Figures) {
        let about = labels(&[
            ("format", it.format.as_deref().unwrap_or_default()),
            ("ipc_mode", it.ipc_mode.unwrap_or_default()),
            ("delivery", &it.delivery),
        ]);
        self.add("info", "What the publisher sends.", &format!("{at},{about}"), 1);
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
        for it in &it.subscribers {
            let (id, pid) = (it.id.to_string(), it.pid.map(|pid| pid.to_string()));
            let who = [("id", &*id), ("name", &it.name), ("pid", &pid.unwrap_or_default())];
            let who = format!("{at},{}", labels(&who));
            for (name, help, value) in [
                ("subscriber_frames_sent_total", "Frames sent to it.", it.sent),
                ("subscriber_frames_dropped_total", "Frames that it missed.", it.dropped),
                ("subscriber_events_dropped_total", "Events that it missed.", it.dropped_events),
                ("subscriber_frames_held", "Frames that it has on loan.", it.held.into()),
                ("subscriber_window_frames", "The most that it may hold.", it.window.into()),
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
        let at = labels(&[("address", &report.address)]);
        metrics.add(
            "up",
            "Whether a publisher answered.",
            &at,
            u8::from(report.figures().is_some()),
        );
        report.figures().into_iter().for_each(|figures| metrics.publisher(&at, figures));
    }
    metrics.0.into_values().collect()
}
