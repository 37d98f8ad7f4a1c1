//! A timeline as a grid: a column for each lane, and a row for each step.
//!
//! The first column has the numbers, and the first row the names. Spans and arrows lie over the same
//! cells as the steps.

use maud::{Html, html};

use super::{lines, prose};
use crate::report::model::{Answer, Chart, Step, TransactionEnd, Wait};
use crate::report::text::escape;

/// The grid's line before a lane.
fn column(lane: usize) -> usize {
    lane + 2
}

/// The grid's line before the step with this number.
fn row(chart: &Chart, number: usize) -> usize {
    chart.steps.partition_point(|step| step.number < number) + 2
}

fn span(chart: &Chart, lane: usize, from: usize, to: usize) -> String {
    let (from, to) = (row(chart, from), row(chart, to) + 1);
    format!("grid-area:{from}/{}/{to}", column(lane))
}

pub(super) fn render(chart: &Chart, id: &str) -> Html {
    html! {
        div.chart style={ "--lanes:" (chart.lanes.len()) } {
            div.lane style="grid-area:1/1" {}
            @for (at, lane) in chart.lanes.iter().enumerate() {
                div.lane style={ "grid-area:1/" (column(at)) } { (escape(&lane.name)) }
            }
            @for step in &chart.steps {
                @let row = row(chart, step.number);
                div.number.marked[step.is_marked] id={ (id) "-" (step.number) } style={ "grid-row:" (row) } { (step.number) }
                div.step.dull[step.fold.is_some()] style={ "grid-area:" (row) "/" (column(step.lane)) } { (content(step)) }
            }
            @for own in &chart.transactions {
                @let (class, words) = match own.end {
                    TransactionEnd::Committed => ("committed", "a transaction that was committed"),
                    TransactionEnd::Mixed => ("mixed", "a transaction that was ended by COMMIT after an error or a savepoint's rollback"),
                    TransactionEnd::RolledBack => ("undone", "a transaction that failed or was rolled back"),
                    TransactionEnd::Open => ("open", "a transaction that was still open"),
                };
                div.transaction.(class) title=(words) style=(span(chart, own.lane, own.from, own.to)) {}
            }
            @for own in &chart.waits { (wait(chart, own)) }
        }
        p.key {
            span.committed { "committed" } span.undone { "failed or rolled back" }
            span.mixed { "COMMIT after an error or a savepoint's rollback" }
            span.open { "still open" } span.waiting { "waits, with an arrow to the holder" }
        }
    }
}

/// An arrow lies over the lanes from the waiter's neighbour to the holder, and ends at the
/// holder's span.
fn wait(chart: &Chart, wait: &Wait) -> Html {
    let row = row(chart, wait.from);
    html! {
        div.wait title={ "waits for " (wait.lock) } style=(span(chart, wait.lane, wait.from, wait.to)) {}
        @for &holder in wait.holder_lanes.iter().filter(|own| **own != wait.lane) {
            @let (side, from, to) = if holder < wait.lane { ("left", holder, wait.lane) } else { ("right", wait.lane, holder) };
            div.arrow.(side) style={ "grid-area:" (row) "/" (column(from)) "/auto/" (column(to)) } {}
        }
    }
}

fn content(step: &Step) -> Html {
    html! {
        @if step.is_statement { div.sql { (lines(step.text.trim())) } } @else { div.note { (prose(&step.text)) } }
        @if !step.parameters.is_empty() { div.values { "[" (lines(&step.parameters.join(", "))) "]" } }
        @if let Some(result) = &step.result { (answer(result)) }
        @if let Some(source) = &step.source { div.source { (escape(source)) } }
    }
}

fn answer(answer: &Answer) -> Html {
    let values = answer
        .first_row
        .iter()
        .map(|own| format!("{} = {}", own.column, own.value));
    let parts = Vec::from_iter(values.chain(answer.count()));
    html! {
        @if let Some(error) = &answer.error {
            div.values.error { "→ " (lines(error)) }
        } @else if !parts.is_empty() {
            div.values.result { "→ " (lines(&parts.join(", "))) }
        }
    }
}
