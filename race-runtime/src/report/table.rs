//! The timeline as a table, with a column for each actor.

use super::text::{WIDTH, count, cut, escape, shorten, width};
use crate::timeline::{Action, Event, Reply, Timeline};

/// A long run shows this many rows from its start, and `LAST` from its end.
const FIRST: usize = 15;
const LAST: usize = 45;
/// With more actors than this the columns are too narrow to read, and each row names its actor.
const MOST_COLUMNS: usize = 4;

/// A cell's own text, and its result, which is the last to be shortened.
struct Cell(String, String);

impl Cell {
    fn of(event: &Event) -> Self {
        match &event.action {
            Action::Note(note) => Self(cut(&escape(note), WIDTH), String::new()),
            Action::Answered(reply) => Self("goes on".into(), result(reply)),
            Action::Statement { sql, params, reply } => {
                let values: Vec<_> = params.show().iter().map(|value| cut(&escape(value), 24)).collect();
                let values =
                    if values.is_empty() { String::new() } else { format!("  [{}]", cut(&values.join(", "), 40)) };
                Self(shorten(sql, WIDTH), values + &reply.as_ref().map(result).unwrap_or_default())
            }
        }
    }

    fn fit(&self, columns: usize) -> String {
        let result = cut(&self.1, columns.saturating_sub(width(&self.0)).max(columns / 2));
        cut(&self.0, columns - width(&result)) + &result
    }
}

fn result(reply: &Reply) -> String {
    match (&reply.error, reply.changed.or(reply.rows)) {
        (Some(error), _) => format!(" → {}: {}", error.state, shorten(&error.message, 80)),
        (_, Some(rows)) => format!(" → {}", count(rows, "row")),
        _ => String::new(),
    }
}

pub(super) fn render(actors: &[String], timeline: &Timeline) -> String {
    let (kept, total) = (timeline.events().len(), timeline.events().len() + timeline.dropped());
    let shown = timeline.events().enumerate().filter(|(at, _)| *at < FIRST || at + LAST >= kept);
    let number = |at: usize| if at < FIRST { at + 1 } else { at + 1 + timeline.dropped() };
    let rows: Vec<_> = shown.map(|(at, event)| (number(at), event.actor, Cell::of(event))).collect();
    let columns: Vec<_> = (0..actors.len()).filter(|actor| rows.iter().any(|row| row.1 == *actor)).collect();
    let name = |actor: usize| cut(&escape(&actors[actor]), 24);
    let margin = total.to_string().len().max(3);
    let room = WIDTH - margin - 1;

    let mut lines = Vec::new();
    let mut line = |label: String, cells: &[(String, usize)]| {
        let padded: Vec<_> = cells
            .iter()
            .map(|(text, columns)| text.clone() + &" ".repeat(columns.saturating_sub(width(text))))
            .collect();
        lines.push(format!("{label:>margin$} {}", padded.join(" │ ")).trim_end().to_owned());
    };
    let wanted = |actor: &usize| {
        let cells = rows.iter().filter(|row| row.1 == *actor).map(|(.., cell)| width(&cell.0) + width(&cell.1));
        cells.chain([width(&name(*actor))]).max().unwrap_or(0)
    };
    let in_columns = columns.len() <= MOST_COLUMNS;
    let widths = match in_columns {
        true => share(room - 3 * columns.len().saturating_sub(1), columns.iter().map(wanted).collect()),
        false => Vec::from(
            columns.iter().map(|actor| width(&name(*actor))).max().map_or([0; 2], |names| [names, room - 3 - names]),
        ),
    };
    if in_columns && !rows.is_empty() {
        line(String::new(), &columns.iter().zip(&widths).map(|(actor, own)| (name(*actor), *own)).collect::<Vec<_>>());
    }
    let mut previous = 0;
    for (number, actor, cell) in &rows {
        if number - previous > 1 {
            line("⋮".into(), &[(count((number - previous - 1) as u64, "more event"), 0)]);
        }
        previous = *number;
        let own =
            |(column, own): (&usize, &usize)| (if column == actor { cell.fit(*own) } else { String::new() }, *own);
        match in_columns {
            true => line(number.to_string(), &columns.iter().zip(&widths).map(own).collect::<Vec<_>>()),
            false => line(number.to_string(), &[(name(*actor), widths[0]), (cell.fit(widths[1]), 0)]),
        }
    }
    lines.join("\n")
}

/// Gives each column what it wants, or else an equal part of what the narrower ones leave.
fn share(mut room: usize, mut widths: Vec<usize>) -> Vec<usize> {
    let mut order: Vec<_> = (0..widths.len()).collect();
    order.sort_by_key(|column| widths[*column]);
    for (done, column) in order.iter().enumerate() {
        widths[*column] = widths[*column].min(room / (order.len() - done));
        room -= widths[*column];
    }
    widths
}
