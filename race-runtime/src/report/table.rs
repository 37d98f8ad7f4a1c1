//! The timeline as a table, with a column for each actor.

use std::collections::BTreeSet;

use super::Cast;
use super::text::{WIDTH, count, cut, escape, shorten, width};
use crate::timeline::{Action, Column, Event, Reply, Timeline};

/// A long run shows this many rows from its start, and `LAST` from its end.
const FIRST: usize = 15;
const LAST: usize = 45;
/// With more actors than this the columns are too narrow to read, and each row names its actor.
const MAX_COLUMNS: usize = 4;
const SHORTEST_SQL: usize = 28;

struct Cell {
    text: String,
    values: String,
    result: String,
}

impl Cell {
    fn of(event: &Event, cast: &Cast) -> Self {
        let (text, values, reply) = match &event.action {
            Action::Note(note) => (cut(&escape(&cast.note(note)), WIDTH), Vec::new(), None),
            Action::Answered(reply) => ("goes on".into(), Vec::new(), Some(reply)),
            Action::Statement { sql, reply, .. } if sql.trim().is_empty() => {
                ("(an empty query)".into(), Vec::new(), reply.as_ref())
            }
            Action::Statement { sql, params, reply } => {
                (shorten(sql, WIDTH), params.show(), reply.as_ref())
            }
        };
        let values: Vec<_> = values.iter().map(|value| cut(&escape(value), 24)).collect();
        Self {
            text,
            values: cut(&values.join(", "), 40),
            result: reply.map(result).unwrap_or_default(),
        }
    }

    /// The result is the last to be shortened, and the values give way before the SQL gets too
    /// short to know.
    fn fit(&self, columns: usize) -> String {
        let result = cut(
            &self.result,
            columns.saturating_sub(width(&self.text)).max(columns / 2),
        );
        let room = columns - width(&result);
        let spare = room.saturating_sub(width(&self.text).min(SHORTEST_SQL) + "  []".len());
        let fits = !self.values.is_empty() && spare >= width(&self.values).min(6);
        let values = if fits {
            format!("  [{}]", cut(&self.values, spare))
        } else {
            String::new()
        };
        cut(&self.text, room - width(&values)) + &values + &result
    }
}

fn result(reply: &Reply) -> String {
    match (&reply.error, reply.changed.or(reply.rows)) {
        (Some(error), _) => format!(" → {}: {}", error.state, shorten(&error.message, 80)),
        (_, Some(rows)) => format!(" → {}", count(rows, "row")),
        _ => String::new(),
    }
}

pub(super) fn render(cast: &Cast, timeline: &Timeline) -> String {
    let kept = timeline.events().len();
    let total = timeline.events().len() + timeline.dropped();
    let shown = timeline
        .events()
        .enumerate()
        .filter(|(at, _)| *at < FIRST || at + LAST >= kept);
    let number = |at: usize| {
        if at < FIRST {
            at + 1
        } else {
            at + 1 + timeline.dropped()
        }
    };
    let rows: Vec<_> = shown
        .map(|(at, event)| (number(at), event.column, Cell::of(event, cast)))
        .collect();
    let columns = Vec::from_iter(rows.iter().map(|row| row.1).collect::<BTreeSet<_>>());
    let name = |Column { actor, line }| {
        cut(&escape(cast.name(actor)), 24)
            + &if line > 0 {
                format!(" ({})", line + 1)
            } else {
                String::new()
            }
    };
    let margin = total.to_string().len().max(3);
    let room = WIDTH - margin - 1;

    let mut lines = Vec::new();
    let mut line = |label: String, cells: &[(String, usize)]| {
        let padded: Vec<_> = cells
            .iter()
            .map(|(text, columns)| text.clone() + &" ".repeat(columns.saturating_sub(width(text))))
            .collect();
        lines.push(
            format!("{label:>margin$} {}", padded.join(" │ "))
                .trim_end()
                .to_owned(),
        );
    };
    let wanted = |actor: &Column| {
        let cells = rows
            .iter()
            .filter(|row| row.1 == *actor)
            .map(|(.., cell)| width(&cell.fit(WIDTH)));
        cells.chain([width(&name(*actor))]).max().unwrap_or(0)
    };
    let in_columns = columns.len() <= MAX_COLUMNS;
    let widths = if in_columns {
        share(
            room - 3 * columns.len().saturating_sub(1),
            columns.iter().map(wanted).collect(),
        )
    } else {
        Vec::from(
            columns
                .iter()
                .map(|actor| width(&name(*actor)))
                .max()
                .map_or([0; 2], |names| [names, room - 3 - names]),
        )
    };
    if in_columns && !rows.is_empty() {
        line(
            String::new(),
            &columns
                .iter()
                .zip(&widths)
                .map(|(actor, own)| (name(*actor), *own))
                .collect::<Vec<_>>(),
        );
    }
    let mut previous = 0;
    for (number, actor, cell) in &rows {
        if number - previous > 1 {
            line(
                "⋮".into(),
                &[(count((number - previous - 1) as u64, "more event"), 0)],
            );
        }
        previous = *number;
        let own = |(column, own): (&Column, &usize)| {
            (
                if column == actor {
                    cell.fit(*own)
                } else {
                    String::new()
                },
                *own,
            )
        };
        if in_columns {
            line(
                number.to_string(),
                &columns.iter().zip(&widths).map(own).collect::<Vec<_>>(),
            );
        } else {
            line(
                number.to_string(),
                &[(name(*actor), widths[0]), (cell.fit(widths[1]), 0)],
            );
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
