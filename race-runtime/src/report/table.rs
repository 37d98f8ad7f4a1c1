//! The timeline as a table: with a column for each actor if there is room, or else as a list.
//!
//! A row has one cell, which may run on over the columns to its right, and then take more lines.
//! Only the middle of a long statement is left out, so its parameters and its result always show.

use super::model::{Answer, Chart, Lane, Step};
use super::text::{count, cut, cut_middle, escape, one_line, width, wrap};

/// A long run shows this many rows from its start, `LAST` from its end, and those that are marked.
const FIRST: usize = 15;
const LAST: usize = 45;
/// The least that tells a column from the next, and the least in which the last is easy to read.
const NARROWEST: usize = 12;
const NARROWEST_LAST: usize = 56;
/// The most that a statement's text, its parameters or its result each take.
const MAX_LINES: usize = 3;
const VALUE_COLUMNS: usize = 48;
const NAME_COLUMNS: usize = 24;
const BAR: &str = " │ ";

enum Row<'a> {
    Step(&'a Step, Cell),
    /// What stands for the steps that are left out.
    Gap(String),
}

struct Cell {
    text: String,
    parameters: String,
    result: String,
    /// If the table has no room for it at the right.
    source_below: Option<String>,
}

enum Layout {
    /// The width of each lane. One with none has its rows across all the others.
    Columns(Vec<Option<usize>>),
    /// The width of the names.
    List(usize),
}

fn values<'a>(all: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(all.map(|value| cut(&escape(value), VALUE_COLUMNS))).join(", ")
}

fn result(answer: &Answer) -> Option<String> {
    let row = values(answer.first_row.iter().map(|own| &own.value));
    let row = match answer.first_row.len() {
        0 | 1 => row,
        _ => format!("({row})"),
    };
    Some(match (&answer.error, answer.count()) {
        (Some(error), _) => one_line(error),
        (_, Some(count)) if row.is_empty() => count,
        (_, Some(count)) if answer.rows_written == Some(1) => format!("{count}: {row}"),
        (_, Some(count)) => format!("{row}, {count}"),
        (_, None) => Some(row).filter(|row| !row.is_empty())?,
    })
}

impl Cell {
    fn of(step: &Step, has_gutter: bool) -> Self {
        let text = one_line(&step.text);
        let result = step.result.as_ref().and_then(result);
        Self {
            text: if text.is_empty() {
                "(an empty query)".into()
            } else {
                text
            },
            parameters: match step.parameters[..] {
                [] => String::new(),
                _ => format!("  [{}]", values(step.parameters.iter())),
            },
            result: result.map(|own| format!(" → {own}")).unwrap_or_default(),
            source_below: step
                .source
                .as_ref()
                .filter(|_| !has_gutter)
                .map(|own| format!("  at {}", escape(own))),
        }
    }

    fn width(&self) -> usize {
        let line = width(&self.text) + width(&self.parameters) + width(&self.result);
        let source = self.source_below.as_deref().map_or(0, width);
        line.max(source)
    }

    /// Each part starts a line of its own, unless all of it fits on the last.
    fn lines(&self, columns: usize) -> Vec<String> {
        let broken = |text: &str| wrap(&cut_middle(text, MAX_LINES * (columns - 4)), columns - 2);
        let indented = |line: String| format!("  {line}");
        let mut lines = vec![self.text.clone()];
        if width(&self.text) > columns {
            let mut all = broken(&self.text).into_iter();
            lines = all.next().into_iter().chain(all.map(indented)).collect();
        }
        for part in [&self.parameters, &self.result]
            .into_iter()
            .chain(&self.source_below)
        {
            let last = lines.last_mut().expect("the text has a line");
            if width(last) + width(part) <= columns {
                *last += part;
            } else {
                lines.extend(broken(part.trim_start()).into_iter().map(indented));
            }
        }
        lines
    }
}

fn rows(chart: &Chart, has_gutter: bool) -> Vec<Row<'_>> {
    let is_same_fold = |a: &Step, b: &Step| a.fold.is_some() && a.fold == b.fold;
    let groups = Vec::from_iter(chart.steps.chunk_by(is_same_fold));
    let mut rows = Vec::new();
    let mut previous = 0;
    for (at, group) in groups.iter().enumerate() {
        let step = &group[0];
        if !(at < FIRST || at + LAST >= groups.len() || step.is_marked) {
            continue;
        }
        if let missing @ 1.. = step.number - previous - 1 {
            rows.push(Row::Gap(count(missing as u64, "more event")));
        }
        previous = group[group.len() - 1].number;
        rows.push(match step.fold {
            Some(fold) => {
                let statements = count((previous + 1 - step.number) as u64, "statement");
                Row::Gap(format!("{statements} {}", fold.words()))
            }
            None => Row::Step(step, Cell::of(step, has_gutter)),
        });
    }
    rows
}

fn cells<'a>(rows: &'a [Row]) -> impl Iterator<Item = (usize, &'a Cell)> {
    rows.iter().filter_map(|row| match row {
        Row::Step(step, cell) => Some((step.lane, cell)),
        Row::Gap(_) => None,
    })
}

impl Layout {
    fn new(chart: &Chart, rows: &[Row], names: &[String], room: usize) -> Self {
        let wanted = |lane: usize| {
            let own = cells(rows).filter(|(own, _)| *own == lane);
            let widest = own.map(|(_, cell)| cell.width()).max();
            widest.map(|widest| widest.max(width(&names[lane])))
        };
        let mut wanted = Vec::from_iter((0..names.len()).map(wanted));
        // The body mostly sets up and checks, and so needs no column beside two actors.
        if wanted.iter().flatten().count() > 2 {
            let body = chart
                .lanes
                .iter()
                .zip(&mut wanted)
                .filter(|(lane, _)| lane.is_body);
            body.for_each(|(_, own)| *own = None);
        }
        if let Some(widths) = column_widths(wanted, names, room) {
            return Self::Columns(widths);
        }
        Self::List(
            cells(rows)
                .map(|(lane, _)| width(&names[lane]))
                .max()
                .unwrap_or(0),
        )
    }

    fn heading(&self, names: &[String]) -> Option<String> {
        let Self::Columns(widths) = self else {
            return None;
        };
        let named = names.iter().zip(widths);
        let named = named.filter_map(|(name, own)| Some(pad(name, (*own)?)));
        Some(Vec::from_iter(named).join(BAR))
    }

    fn lines(&self, lane: usize, name: &str, room: usize, cell: &Cell) -> Vec<String> {
        let blank = |own: &usize| format!("{}{BAR}", pad("", *own));
        let (first, later, columns) = match self {
            Self::List(names) => (format!("{}{BAR}", pad(name, *names)), blank(names), &[][..]),
            Self::Columns(widths) if widths[lane].is_none() => {
                (format!("{name}: "), pad("", width(name) + 2), &[][..])
            }
            Self::Columns(widths) => {
                let before: String = widths[..lane].iter().flatten().map(blank).collect();
                (before.clone(), before, &widths[lane..])
            }
        };
        let leads = [&first].into_iter().chain(std::iter::repeat(&later));
        let lines = cell.lines(room - width(&first)).into_iter().zip(leads);
        lines
            .map(|(line, lead)| format!("{lead}{}", with_bars(line, columns)))
            .collect()
    }
}

/// `line` starts in the first of these columns. It gets each bar that it does not run over.
fn with_bars(mut line: String, columns: &[Option<usize>]) -> String {
    let columns = Vec::from_iter(columns.iter().flatten());
    let mut end = 0;
    for own in &columns[..columns.len().saturating_sub(1)] {
        end += *own;
        if width(&line) <= end {
            line = pad(&line, end) + BAR;
        }
        end += width(BAR);
    }
    line
}

/// The last column cannot run on, so it is served first. `None` if that leaves too little.
fn column_widths(
    mut wanted: Vec<Option<usize>>,
    names: &[String],
    room: usize,
) -> Option<Vec<Option<usize>>> {
    let last = wanted.iter().rposition(Option::is_some)?;
    let own = wanted[last].take()?;
    let room = room.checked_sub(wanted.iter().flatten().count() * width(BAR))?;
    let least = |(wanted, name): (&Option<usize>, &String)| {
        wanted.map(|own| own.min(NARROWEST.max(width(name))))
    };
    let least = Vec::from_iter(wanted.iter().zip(names).map(least));
    let spare = room.checked_sub(least.iter().flatten().sum())?;
    let beyond = |(wanted, least): (&Option<usize>, &Option<usize>)| Some((*wanted)? - (*least)?);
    let more = share(
        spare.saturating_sub(own),
        wanted.iter().zip(&least).map(beyond).collect(),
    );
    let mut widths = Vec::from_iter(
        least
            .iter()
            .zip(more)
            .map(|(least, more)| Some((*least)? + more?)),
    );
    widths[last] = Some(own.min(spare));
    (spare >= own.min(NARROWEST_LAST)).then_some(widths)
}

fn pad(text: &str, columns: usize) -> String {
    format!("{text}{}", " ".repeat(columns.saturating_sub(width(text))))
}

pub(super) fn render(chart: &Chart, columns: usize) -> String {
    let Some(last) = chart.steps.last() else {
        return String::new();
    };
    let margin = last.number.to_string().len().max(2) + 1;
    let mut room = columns.max(60) - margin - 1;
    // Sources stand at the right, unless they would take too much of the width.
    let sources = chart.steps.iter().filter_map(|step| step.source.as_deref());
    let gutter = sources
        .map(|own| width(&escape(own)))
        .max()
        .filter(|widest| *widest <= room / 3);
    let rows = rows(chart, gutter.is_some());
    room -= gutter.map_or(0, |widest| widest + 2);
    let name = |lane: &Lane| cut(&escape(&lane.name), NAME_COLUMNS.min(room / 3));
    let names = Vec::from_iter(chart.lanes.iter().map(name));
    let layout = Layout::new(chart, &rows, &names, room);

    // Each has its label, its text and its source.
    let mut lines = Vec::from_iter(layout.heading(&names).map(|own| (String::new(), own, "")));
    for row in &rows {
        let (step, cell) = match row {
            Row::Step(step, cell) => (step, cell),
            Row::Gap(words) => {
                lines.push(("⋮".into(), cut(words, room), ""));
                continue;
            }
        };
        let mark = if step.is_marked { '*' } else { ' ' };
        let mut label = format!("{mark}{:>1$}", step.number, margin - 1);
        let mut source = gutter.and(step.source.as_deref()).unwrap_or_default();
        for line in layout.lines(step.lane, &names[step.lane], room, cell) {
            lines.push((
                std::mem::take(&mut label),
                line,
                std::mem::take(&mut source),
            ));
        }
    }
    let widest = lines
        .iter()
        .map(|(_, text, _)| width(text))
        .max()
        .unwrap_or(0);
    let line = |(label, text, source): (String, String, &str)| {
        let line = format!(
            "{label:>margin$} {}  {}",
            pad(&text, widest),
            escape(source)
        );
        line.trim_end().to_owned()
    };
    Vec::from_iter(lines.into_iter().map(line)).join("\n")
}

/// Gives each column what it wants, or else an equal part of what the narrower ones leave.
fn share(mut room: usize, mut widths: Vec<Option<usize>>) -> Vec<Option<usize>> {
    let mut order = Vec::from_iter(widths.iter_mut().flatten());
    order.sort();
    let mut left = order.len();
    for own in order {
        *own = (*own).min(room / left);
        room -= *own;
        left -= 1;
    }
    widths
}
