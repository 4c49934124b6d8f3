//! Draws the main figures as bars, in SVG.

use crate::message::Transport;
use crate::report::{Report, number};

/// Each panel's title, case and figure. The first six that have figures are drawn.
const PANELS: [(&str, &str, &str); 8] = [
    ("Handoff p50, frame complete (µs, lower is better)", "complete", "handoff_p50_us"),
    ("Handoff p50, frame still being written (µs)", "being-written", "handoff_p50_us"),
    ("Usable p50, beside a process that keeps the GPU busy (µs)", "loaded-1", "usable_p50_us"),
    ("CPU per frame, both ends (µs)", "cpu", "cpu_us"),
    ("Frames/s, 1 consumer (higher is better)", "rate-1", "fps"),
    ("Frames/s for each of 8 consumers", "rate-8", "fps"),
    ("Host memory, handoff p50 (µs, lower is better)", "host-latency", "handoff_p50_us"),
    ("Host memory, frames/s (higher is better)", "host-rate", "fps"),
];
const PANEL: (usize, usize) = (440, 194);
const MARGIN: usize = 16;
const LABEL_WIDTH: usize = 150;
const LONGEST_BAR: f64 = 205.0;
const ROW: usize = 22;

pub fn draw(report: &Report) -> String {
    let panels = PANELS.iter().filter_map(|&(title, case, name)| {
        let outcomes = report.results.iter().filter(|it| it.case == case);
        let bars: Vec<_> =
            outcomes.filter_map(|it| Some((it.transport, *it.figures.get(name)?))).collect();
        (!bars.is_empty()).then(|| panel(title, &bars))
    });
    let place = |(index, panel): (usize, String)| {
        let (x, y) = (MARGIN + index % 2 * PANEL.0, MARGIN + index / 2 * PANEL.1);
        format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n")
    };
    let panels: Vec<_> = panels.take(6).enumerate().map(place).collect();
    let (width, height) = (MARGIN + 2 * PANEL.0, 2 * MARGIN + panels.len().div_ceil(2) * PANEL.1);
    let setting = report.setting().replace('&', "&amp;").replace('<', "&lt;");
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" \
         width=\"{width}\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#1f2328\">\n\
         <rect width=\"{width}\" height=\"{height}\" rx=\"6\" fill=\"#fff\"/>\n{}\
         <text x=\"{MARGIN}\" y=\"{}\" fill=\"#59636e\">1080p NV12. {setting}</text>\n</svg>\n",
        panels.concat(),
        height - MARGIN,
    )
}

fn panel(title: &str, bars: &[(Transport, f64)]) -> String {
    let longest = bars.iter().map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
    let mut svg = format!("<text y=\"12\" font-size=\"13\" font-weight=\"bold\">{title}</text>\n");
    for (row, &(transport, value)) in bars.iter().enumerate() {
        let colour = match transport {
            Transport::Cudaipc | Transport::CudaipcGated => "#1a7f37",
            Transport::Floor | Transport::FloorGated => "#d1d9e0",
            _ => "#818b98",
        };
        let (top, length) = (24 + row * ROW, (LONGEST_BAR * value / longest).max(1.0));
        let (line, after) = (top + 12, LABEL_WIDTH as f64 + length + 6.0);
        svg += &format!(
            "<text y=\"{line}\">{}</text>\
             <rect x=\"{LABEL_WIDTH}\" y=\"{top}\" width=\"{length:.1}\" height=\"16\" \
             fill=\"{colour}\"/><text x=\"{after:.1}\" y=\"{line}\">{}</text>\n",
            transport.label(),
            number(value),
        );
    }
    svg
}
