//! Reports for people.

use cudaipc::unstable::caps_fields;

use super::report::{Report, Statistics, Subscriber};
use crate::failure::Status;
use crate::span;

const UNKNOWN: &str = "-";

pub fn pages<'a>(reports: impl Iterator<Item = &'a Report>) -> String {
    reports.map(page).collect::<Vec<_>>().join("\n")
}

fn page(report: &Report) -> String {
    let mut lines = vec![("address", report.address.to_string())];
    lines.extend(report.failure().map(|failure| ("error", failure.error.clone())));
    lines.extend(report.statistics().into_iter().flat_map(summary));
    let mut page: String = lines.iter().map(|(name, text)| format!("{name:<12}{text}\n")).collect();
    let Some(Statistics { subscribers, former_subscribers, .. }) = report.statistics() else {
        return page;
    };
    for (heading, rows) in
        [("\n", subscribers), ("\nThese have left, and still hold frames:\n", former_subscribers)]
    {
        if !rows.is_empty() {
            page = page + heading + &table(rows);
        }
    }
    page
}

fn summary(statistics: &Statistics) -> Vec<(&'static str, String)> {
    let Statistics { sent, dropped, regions, region_bytes, .. } = statistics;
    let rate = statistics.frames_per_second.map(|rate| format!("{rate:.1} frames/s"));
    let mebibytes = *region_bytes as f64 / f64::from(1 << 20);
    let mut lines = vec![
        ("state", statistics.state_detail.clone()),
        (
            "last frame",
            statistics.frame_age_seconds.map_or(UNKNOWN.into(), |age| span(age) + " ago"),
        ),
        ("format", statistics.format.as_deref().unwrap_or("no frame yet").into()),
        ("ipc-mode", statistics.ipc_mode.unwrap_or(UNKNOWN).into()),
        ("delivery", statistics.delivery.clone()),
        ("rate", rate.unwrap_or(UNKNOWN.into())),
        ("frames", format!("{sent} sent, {dropped} dropped")),
        ("copies", statistics.copied.to_string()),
    ];
    lines
        .extend(statistics.copy_reasons.iter().map(|(why, count)| ("", format!("{count}: {why}"))));
    let plural = if *regions == 1 { "" } else { "s" };
    lines.push(("memory", format!("{mebibytes:.1} MiB in {regions} region{plural}")));
    lines.push(("subscribers", statistics.subscribers.len().to_string()));
    lines
}

fn table(subscribers: &[Subscriber]) -> String {
    let heading = ["ID", "PID", "UID", "DELIVERY", "SENT", "DROPPED", "HELD", "LATENCY", "NAME"];
    let row = |it: &Subscriber| {
        [
            it.id.to_string(),
            it.pid.map_or(UNKNOWN.into(), |pid| pid.to_string()),
            it.uid.to_string(),
            it.delivery.clone(),
            it.sent.to_string(),
            it.dropped.to_string(),
            format!("{}/{}", it.held, it.window),
            it.latency_seconds.map_or(UNKNOWN.into(), |latency| format!("{:.3} ms", latency * 1e3)),
            it.name.clone(),
        ]
    };
    columns(heading, subscribers.iter().map(row), 0)
}

/// One line for each stream.
pub fn list(reports: &[Report]) -> String {
    let heading = ["ADDRESS", "FORMAT", "MEMORY", "FRAMES/S", "AGE", "SUBSCRIBERS", "STATE"];
    let row = |report: &Report| match (report.statistics(), report.failure()) {
        (Some(it), _) => [
            report.address.to_string(),
            it.format.as_deref().map_or(UNKNOWN.into(), brief),
            it.ipc_mode.unwrap_or(UNKNOWN).into(),
            it.frames_per_second.map_or(UNKNOWN.into(), |rate| format!("{rate:.1}")),
            it.frame_age_seconds.map_or(UNKNOWN.into(), span),
            it.subscribers.len().to_string(),
            it.state_detail.clone(),
        ],
        (None, failure) => {
            let mut row = [UNKNOWN; 7].map(String::from);
            row[0] = report.address.to_string();
            row[6] = failure
                .map_or(UNKNOWN, |failure| match failure.status {
                    Status::TimedOut => "does not answer",
                    Status::NoPublisher => "no publisher",
                    _ => &failure.error,
                })
                .into();
            row
        }
    };
    columns(heading, reports.iter().map(row), 3)
}

/// A format in a few words.
fn brief(format: &str) -> String {
    let field = |name| caps_fields(format).find(|it| it.name == name).map(|it| it.value());
    let name = format.split(',').next().unwrap_or_default();
    let kind = field("format").filter(|_| name == "video/x-raw").unwrap_or(name);
    match field("width").zip(field("height")) {
        Some((width, height)) => format!("{kind} {width}x{height}"),
        None if name.contains('/') => name.into(),
        None => format.into(),
    }
}

/// A table. Its first `texts` columns and its last are aligned to the left, and the others to the right.
fn columns<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    texts: usize,
) -> String {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let cell = |(column, (text, width)): (usize, (&String, usize))| match column {
        _ if column == N - 1 => format!("{text}\n"),
        _ if column < texts => format!("{text:<width$}  "),
        _ => format!("{text:>width$}  "),
    };
    rows.iter().flat_map(|row| row.iter().zip(widths).enumerate().map(cell)).collect()
}
