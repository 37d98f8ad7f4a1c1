//! Saying how a run differs from the nearest serial order.

use super::{Fault, count, ordinal, shorten};
use crate::outcome::{Difference, Fate, Item, Layout, Outcome, Place, TaskName};

const MAX_DIFFERENCES: usize = 12;
const VALUE_COLUMNS: usize = 200;

const ADVICE: &str = "If a table or a column may differ, leave it out: \
    `linearizable(ignore(\"table\", \"table.column\"))`. If a result may, have the task return less.";

pub(crate) struct Mismatch<'a> {
    pub order: &'a [TaskName],
    pub skipped: Vec<&'a TaskName>,
    pub expected: &'a Outcome,
    pub found: &'a Outcome,
    pub differences: Vec<Difference<'a>>,
}

fn task(name: &TaskName) -> String {
    match name.nth {
        0 => format!("`{}`", name.actor),
        nth => format!("the {} task of `{}`", ordinal(nth as u64 + 1), name.actor),
    }
}

pub(crate) fn deadlock(name: &TaskName) -> Fault {
    Fault::expectation(format!(
        "{} ended in a deadlock, which no serial order has",
        task(name)
    ))
    .advise("Take the locks in the same order everywhere, or retry the transaction.")
}

fn value(item: &Item, column: usize) -> String {
    match item.cells.get(column) {
        Some(Some(text)) if text.is_empty() => "''".into(),
        Some(Some(text)) => shorten(text, VALUE_COLUMNS),
        _ => "NULL".into(),
    }
}

/// The two values, each from a little before their first difference.
fn both_values(found: &Item, expected: &Item, column: usize) -> (String, String) {
    const CONTEXT: usize = 60;
    let (Some(Some(here)), Some(Some(there))) =
        (found.cells.get(column), expected.cells.get(column))
    else {
        return (value(found, column), value(expected, column));
    };
    let same = here
        .bytes()
        .zip(there.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    if same <= VALUE_COLUMNS - CONTEXT {
        return (value(found, column), value(expected, column));
    }
    let from = here.floor_char_boundary(same - CONTEXT);
    let rest = |text: &str| format!("…{}", shorten(&text[from..], VALUE_COLUMNS));
    (rest(here), rest(there))
}

impl Mismatch<'_> {
    pub fn fault(&self) -> Fault {
        let mut order = Vec::from_iter(self.order.iter().map(task)).join(", then ");
        if order.is_empty() {
            order = "no task at all".into();
        } else if !self.skipped.is_empty() {
            let skipped = Vec::from_iter(self.skipped.iter().copied().map(task));
            order += &format!(", without {}", skipped.join(" and "));
        }
        let mut lines = vec![
            "no serial order of the tasks ends as this order does".into(),
            format!("The nearest is {order}. Here, unlike there:"),
        ];
        let shown = self.differences.iter().take(MAX_DIFFERENCES);
        lines.extend(shown.map(|own| format!("- {}", self.difference(own))));
        if let more @ 1.. = self.differences.len().saturating_sub(MAX_DIFFERENCES) {
            lines.push(format!("- and {}", count(more as u64, "more difference")));
        }
        let mut fault = Fault::expectation(lines.join("\n"));
        for (name, fate) in &self.found.fates {
            let what = match fate {
                Fate::Dropped(_) => "did not get to its end",
                Fate::Disconnected => "lost its connection",
                Fate::Aborted | Fate::Deadlocked => continue,
            };
            fault = fault.advise(format!(
                "As {} {what}, it must have all of its effect or none.",
                task(name)
            ));
        }
        fault.advise(ADVICE)
    }

    fn layout(&self, table: &str) -> &Layout {
        let layout = self
            .found
            .layouts
            .get(table)
            .or(self.expected.layouts.get(table));
        layout.expect("a table with an item has a layout")
    }

    /// The item's cells in these places, each with the name of its column.
    fn cells(
        &self,
        table: &str,
        item: &Item,
        places: impl Iterator<Item = (usize, usize)>,
    ) -> String {
        let columns = &self.layout(table).columns;
        let named = |(column, cell): (usize, usize)| {
            Some(format!("{} = {}", columns.get(column)?, value(item, cell)))
        };
        shorten(
            &Vec::from_iter(places.filter_map(named)).join(", "),
            2 * VALUE_COLUMNS,
        )
    }

    fn row(&self, table: &str, item: &Item) -> String {
        let key = &self.layout(table).key;
        match item.place {
            Place::Gone(_) if !key.is_empty() => {
                self.cells(table, item, key.iter().copied().zip(0..))
            }
            _ => self.cells(table, item, (0..item.cells.len()).zip(0..)),
        }
    }

    fn difference(&self, difference: &Difference) -> String {
        match *difference {
            Difference::Changed {
                expected,
                found,
                ref cells,
            } => self.change(expected, found, cells),
            Difference::Extra(item) => match &item.place {
                Place::Result(name) => format!("{} returned {}", task(name), value(item, 0)),
                Place::Request(stub) => format!("`{stub}` got one more call: {}", value(item, 0)),
                Place::Row(table) => format!("`{table}` has the row ({})", self.row(table, item)),
                Place::Gone(table) => {
                    format!("`{table}` has lost its row ({})", self.row(table, item))
                }
            },
            Difference::Missing(item) => match &item.place {
                Place::Result(name) => format!("{} did not return {}", task(name), value(item, 0)),
                Place::Request(stub) => format!("`{stub}` got one call less: {}", value(item, 0)),
                Place::Row(table) => format!("`{table}` lacks the row ({})", self.row(table, item)),
                Place::Gone(table) => {
                    format!("`{table}` still has its row ({})", self.row(table, item))
                }
            },
        }
    }

    fn change(&self, expected: &Item, found: &Item, cells: &[usize]) -> String {
        let instead = |column| {
            let (here, there) = both_values(found, expected, column);
            format!("{here}, not {there}")
        };
        match &found.place {
            Place::Result(name) => format!("{} returned {}", task(name), instead(0)),
            Place::Request(stub) => format!("`{stub}` was called with {}", instead(0)),
            Place::Gone(table) => format!(
                "`{table}` has lost its row ({}), not ({})",
                self.row(table, found),
                self.row(table, expected)
            ),
            Place::Row(table) => {
                let Layout { columns, key } = self.layout(table);
                let change = |column: &usize| {
                    Some(format!("{} is {}", columns.get(*column)?, instead(*column)))
                };
                let changes = Vec::from_iter(cells.iter().filter_map(change)).join("; ");
                match self.cells(table, found, key.iter().map(|own| (*own, *own))) {
                    key if key.is_empty() => format!("in a row of `{table}`, {changes}"),
                    key => format!("in `{table}` where {key}, {changes}"),
                }
            }
        }
    }
}
