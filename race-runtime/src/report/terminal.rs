//! A report as text.

use super::text::{width, wrap};
use super::{Report, shorten, table};

/// Whatever the terminal says.
const NARROWEST: usize = 60;
const WIDEST: usize = 1000;
/// Where a short message has its place.
const PLACE_COLUMN: usize = 72;

pub(crate) fn render(report: &Report, columns: usize) -> String {
    let columns = columns.clamp(NARROWEST, WIDEST);
    let mut parts = Vec::new();
    for pair in &report.pairs {
        parts.push(format!("── {} ──", shorten(&pair.title, columns - 10)));
        parts.push(render(&pair.report, columns));
    }
    // The verdict on all the pairs comes last, where a terminal shows it.
    if !parts.is_empty() {
        parts.push("── all pairs ──".into());
    }
    let paragraph = |text: &String| wrap(text, columns).join("\n");
    parts.push(heading(report, columns));
    parts.push(table::render(&report.timeline, columns));
    let anomaly = report.anomaly.iter();
    parts.extend(anomaly.map(|own| paragraph(&format!("* {}: {}", own.kind, own.sentence))));
    parts.push(Vec::from_iter(report.waiting.iter().map(paragraph)).join("\n"));
    parts.extend(report.advice.iter().map(paragraph));
    parts.push(report.commands.join("\n"));
    parts.extend(report.matrix.iter().map(ToString::to_string));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn heading(report: &Report, columns: usize) -> String {
    let mut lines = wrap(&report.message, columns);
    if let Some(place) = &report.place {
        let first = width(&lines[0]);
        match columns.checked_sub(first + width(place)) {
            Some(spare @ 4..) => {
                let gap = PLACE_COLUMN.saturating_sub(first).clamp(4, spare);
                lines[0] += &format!("{}{place}", " ".repeat(gap));
            }
            _ => lines.extend(wrap(&format!("at {place}"), columns)),
        }
    }
    lines.join("\n")
}
