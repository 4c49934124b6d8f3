//! Reports for people.

use super::report::{Figures, Report, Subscriber};

const UNKNOWN: &str = "-";

pub fn pages<'a>(reports: impl Iterator<Item = &'a Report>) -> String {
    reports.map(page).collect::<Vec<_>>().join("\n")
}

fn page(report: &Report) -> String {
    let mut lines = vec![("address", report.address.clone())];
    lines.extend(report.failure().map(|failure| ("error", failure.error.clone())));
    lines.extend(report.figures().into_iter().flat_map(summary));
    let mut page: String = lines.iter().map(|(name, text)| format!("{name:<12}{text}\n")).collect();
    if let Some(figures) = report.figures().filter(|figures| !figures.subscribers.is_empty()) {
        page = page + "\n" + &table(&figures.subscribers);
    }
    page
}

fn summary(figures: &Figures) -> Vec<(&'static str, String)> {
    let Figures { sent, dropped, regions, region_bytes, .. } = figures;
    let rate = figures.frames_per_second.map(|rate| format!("{rate:.1} frames/s"));
    let mebibytes = *region_bytes as f64 / f64::from(1 << 20);
    let mut lines = vec![
        ("format", figures.format.as_deref().unwrap_or("no frame yet").into()),
        ("ipc-mode", figures.ipc_mode.unwrap_or(UNKNOWN).into()),
        ("delivery", figures.delivery.clone()),
        ("rate", rate.unwrap_or(UNKNOWN.into())),
        ("frames", format!("{sent} sent, {dropped} dropped")),
        ("copies", figures.copied.to_string()),
    ];
    lines.extend(figures.copy_reasons.iter().map(|(why, count)| ("", format!("{count}: {why}"))));
    let plural = if *regions == 1 { "" } else { "s" };
    lines.push(("memory", format!("{mebibytes:.1} MiB in {regions} region{plural}")));
    lines.push(("subscribers", figures.subscribers.len().to_string()));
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
    let rows: Vec<_> =
        [heading.map(String::from)].into_iter().chain(subscribers.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..heading.len()).map(width).collect();
    let line = |[cells @ .., name]: &[String; 9]| {
        let cells = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}  "));
        cells.collect::<String>() + name + "\n"
    };
    rows.iter().map(line).collect()
}
