//! A report as one HTML file, with no script and nothing to load.
//!
//! Invariant: users' text goes in only through the template, which escapes it.

mod chart;

use maud::{DOCTYPE, Html, html};

use super::model::{ChangedRow, ChangedTable};
use super::text::escape;
use super::{Mark, Matrix, Report, count};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub(crate) fn document(title: &str, content: Html) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (escape(title)) }
                style { (Html::from_already_escaped_const(include_str!("page/style.css"))) }
            }
            body { h1 { (escape(title)) } (content) }
        }
    };
    page.into_string()
}

pub(crate) fn render(report: &Report) -> String {
    let content = html! {
        (failure(report, "step"))
        @for pair in &report.pairs {
            @let id = anchor(pair.operations);
            section.pair id=(id) {
                h2 { (prose(&pair.title)) }
                (failure(&pair.report, &id))
            }
        }
    };
    document(&report.test, content)
}

fn anchor([a, b]: [usize; 2]) -> String {
    format!("pair-{}-{}", a.min(b), a.max(b))
}

/// `text` with its lines and tabs, and with nothing that would hide or turn round a part of it.
fn lines(text: &str) -> String {
    let line = |line: &str| Vec::from_iter(line.split('\t').map(escape)).join("\t");
    Vec::from_iter(text.lines().map(line)).join("\n")
}

/// What stands between backticks is code.
fn prose(text: &str) -> Html {
    let text = lines(text);
    html! {
        @if text.matches('`').count() % 2 == 1 {
            (text)
        } @else {
            @for (at, part) in text.split('`').enumerate() {
                @if at % 2 == 1 { code { (part) } } @else { (part) }
            }
        }
    }
}

/// The ids of its steps start with `id`.
fn failure(report: &Report, id: &str) -> Html {
    html! {
        div.message {
            p { (prose(&report.message)) }
            @if let Some(place) = &report.place { p.source { (escape(place)) } }
        }
        @if let Some(anomaly) = &report.anomaly {
            p.anomaly {
                strong { (anomaly.kind) ": " }
                (prose(&anomaly.sentence))
                @for step in &anomaly.steps { " " a href={ "#" (id) "-" (step) } { (step) } }
            }
        }
        @if let Some(own) = &report.matrix { (matrix(own, report)) }
        div.orders {
            @if !report.timeline.steps.is_empty() {
                div { h3 { "This order" } (chart::render(&report.timeline, id)) }
            }
            @if let Some(serial) = &report.nearest_serial_order {
                div { h3 { "The nearest serial order" } (chart::render(serial, &format!("{id}-serial"))) }
            }
        }
        @for line in &report.waiting { p { (prose(line)) } }
        @if !report.changed_rows.is_empty() {
            h3 { "Rows that had changed when the run ended" }
            @if report.rows_are_of_repeat { p { "They are from a repeat of this order, so random values and times differ." } }
            @for table in &report.changed_rows { (changed_table(table)) }
        }
        @for advice in &report.advice { p { (prose(advice)) } }
        @for command in &report.commands { pre { (lines(command)) } }
    }
}

fn matrix(matrix: &Matrix, report: &Report) -> Html {
    let has_section = |id: &str| report.pairs.iter().any(|own| anchor(own.operations) == id);
    html! {
        div.wide { table.matrix {
            tr { th {} @for name in &matrix.operations { th scope="col" { (escape(name)) } } }
            @for (row, marks) in matrix.marks.iter().enumerate() {
                tr {
                    th scope="row" { (escape(&matrix.operations[row])) }
                    @for (column, mark) in marks.iter().enumerate() {
                        @let id = anchor([row, column]);
                        @let meaning = mark.sign_and_meaning().1;
                        td.bad[!matches!(mark, Mark::Passes | Mark::Allowed)] {
                            @if has_section(&id) { a href={ "#" (id) } { (meaning) } } @else { (meaning) }
                        }
                    }
                }
            }
        } }
    }
}

fn changed_table(table: &ChangedTable) -> Html {
    html! {
        div.wide { table.rows {
            caption { code { (escape(&table.table)) } }
            tr { th {} @for column in &table.columns { th scope="col" { (escape(column)) } } }
            @for row in &table.rows { (changed_row(row)) }
        } }
        @if table.left_out > 0 { p { "and " (count(table.left_out as u64, "more row")) } }
    }
}

fn changed_row(row: &ChangedRow) -> Html {
    let value = |cell: &Option<String>| cell.as_deref().map_or("NULL".into(), lines);
    html! {
        tr {
            @match (&row.before, &row.after) {
                (Some(before), Some(after)) => {
                    th scope="row" { "changed" }
                    @for (old, new) in before.iter().zip(after) {
                        td { @if old == new { (value(old)) } @else { del { (value(old)) } " " ins { (value(new)) } } }
                    }
                }
                (Some(before), None) => {
                    th scope="row" { "gone" }
                    @for old in before { td { del { (value(old)) } } }
                }
                (None, after) => {
                    th scope="row" { "new" }
                    @for new in after.iter().flatten() { td { ins { (value(new)) } } }
                }
            }
        }
    }
}
