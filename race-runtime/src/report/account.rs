//! Making a [`Report`] from what is known about a failure.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::history::{History, Subjects};
use super::model::{self, Answer, ChangedTable, Chart, Lane, Report, Step, TransactionEnd, Value};
use super::{Blame, Fault, Kind, Secrets, Story, a_lock, anomaly, folds, source};
use crate::ids::ActorId;
use crate::timeline::{Action, Column, Event, Params, Reply};

/// What was found out about a run after it had failed.
#[derive(Default)]
pub(crate) struct Evidence {
    pub subjects: Subjects,
    pub changed_rows: Vec<ChangedTable>,
    pub rows_are_of_repeat: bool,
    pub nearest_serial_order: Option<(Story, Subjects)>,
}

/// What holds for all reports of a test.
#[derive(Clone, Default)]
pub(crate) struct Author {
    pub test: String,
    pub secrets: Secrets,
    pub workspace_root: PathBuf,
}

impl Author {
    fn text(&self, text: impl AsRef<str>) -> String {
        self.secrets.hide(text.as_ref())
    }

    pub fn report(&self, fault: &Fault, story: &Story, evidence: &Evidence) -> Report {
        let mut author = self.clone();
        for event in story.timeline.events() {
            if let Action::Statement { sql, .. } = &event.action {
                author.secrets.learn_from(sql);
            }
        }
        author.write(fault, story, evidence)
    }

    fn write(&self, fault: &Fault, story: &Story, evidence: &Evidence) -> Report {
        let history = History::new(&story.timeline, &evidence.subjects);
        let is_about_run = matches!(fault.blame, Blame::User | Blame::Expectation);
        // A gap in the timeline may hide what tells otherwise.
        let mut anomaly = (is_about_run && story.timeline.dropped() == 0)
            .then(|| anomaly::find(&story.cast, &history))
            .flatten();
        let mut timeline = self.chart(story, &evidence.subjects);
        if let Some(anomaly) = &mut anomaly {
            anomaly.sentence = self.text(&anomaly.sentence);
            for step in &mut timeline.steps {
                step.is_marked = anomaly.steps.contains(&step.number);
            }
        }
        folds::fold(&mut timeline, &history);
        let waiting = story.standing.iter().map(|own| story.cast.standing(own));
        let serial = evidence.nearest_serial_order.as_ref();
        Report {
            test: self.test.clone(),
            message: self.text(&fault.what),
            place: fault.place.clone(),
            anomaly,
            timeline,
            waiting: waiting.map(|line| self.text(line)).collect(),
            advice: fault.advice.iter().map(|own| self.text(own)).collect(),
            changed_rows: evidence
                .changed_rows
                .iter()
                .map(|own| self.rows(own))
                .collect(),
            rows_are_of_repeat: evidence.rows_are_of_repeat,
            nearest_serial_order: serial.map(|(story, subjects)| self.chart(story, subjects)),
            ..Report::default()
        }
    }

    fn rows(&self, table: &ChangedTable) -> ChangedTable {
        let mut table = table.clone();
        let sides = table
            .rows
            .iter_mut()
            .flat_map(|row| [&mut row.before, &mut row.after]);
        for cell in sides.flatten().flatten().flatten() {
            *cell = self.text(&cell);
        }
        table
    }

    pub(super) fn chart(&self, story: &Story, subjects: &Subjects) -> Chart {
        let history = History::new(&story.timeline, subjects);
        let columns = BTreeSet::from_iter(story.timeline.events().map(|event| event.column));
        let columns = Vec::from_iter(columns);
        let lane = |column: Column| columns.partition_point(|own| *own < column);
        let step = |event: &Event| Step {
            number: history.number(event.id),
            lane: lane(event.column),
            ..self.step(event, story, subjects)
        };
        let steps = Vec::from_iter(story.timeline.events().map(step));
        let end = steps.last().map_or(0, |step| step.number);
        Chart {
            lanes: columns.iter().map(|own| self.lane(*own, story)).collect(),
            transactions: transactions(&history, end, lane),
            waits: waits(&history, end, lane),
            steps,
        }
    }

    fn lane(&self, Column { actor, line }: Column, story: &Story) -> Lane {
        let name = self.text(story.cast.name(actor));
        Lane {
            name: match line {
                0 => name,
                _ => format!("{name} ({})", line + 1),
            },
            is_body: actor == ActorId::BODY,
        }
    }

    fn step(&self, event: &Event, story: &Story, subjects: &Subjects) -> Step {
        let mut step = Step::default();
        match &event.action {
            Action::Note(note) => step.text = self.text(story.cast.note(note)),
            Action::Answered(reply) => {
                step.text = "goes on".into();
                step.result = Some(self.answer(reply));
            }
            Action::Statement {
                sql,
                params,
                reply,
                source,
                ..
            } => {
                let is_rollback = subjects
                    .get(&event.id)
                    .is_some_and(|own| own.kind == Kind::Rollback);
                step.is_statement = true;
                step.text = self.text(sql);
                step.parameters = params.show().iter().map(|own| self.text(own)).collect();
                mark_cut(
                    &params.bytes,
                    step.parameters.iter_mut().rfind(|own| *own != "…"),
                );
                step.result = reply.as_ref().map(|reply| self.answer(reply));
                step.source = source
                    .as_ref()
                    .and_then(|own| source::line(own, is_rollback, &self.workspace_root));
            }
        }
        step
    }

    fn answer(&self, reply: &Reply) -> Answer {
        let cells = reply.first_row.iter().flat_map(|row| (row.decode)(row));
        let value = |(column, value): (String, String)| Value {
            column,
            value: self.text(value),
        };
        let mut first_row = Vec::from_iter(cells.map(value));
        if let Some(row) = &reply.first_row {
            mark_cut(&row.bytes, first_row.last_mut().map(|own| &mut own.value));
        }
        let error = reply.error.as_ref();
        Answer {
            error: error.map(|own| self.text(format!("{}: {}", own.state, own.message))),
            rows_returned: reply.rows,
            rows_written: reply.changed,
            first_row,
        }
    }
}

/// Says so if the values in `bytes` went on beyond the `last` that was kept.
fn mark_cut(bytes: &[u8], last: Option<&mut String>) {
    if let Some(last) = last.filter(|_| bytes.len() >= Params::KEPT) {
        *last += " … (the rest was not kept)";
    }
}

/// Those of more than one step. `end` is the number of the run's last.
fn transactions(
    history: &History,
    end: usize,
    lane: impl Fn(Column) -> usize,
) -> Vec<model::Transaction> {
    let all = history.transactions.iter().map(|own| model::Transaction {
        lane: lane(own.column),
        from: history.number(own.first),
        to: match own.end {
            TransactionEnd::Open => end,
            _ => history.number(own.last),
        },
        end: own.end,
    });
    all.filter(|own| own.from < own.to).collect()
}

fn waits(history: &History, end: usize, lane: impl Fn(Column) -> usize) -> Vec<model::Wait> {
    let mut all = Vec::new();
    for sent in &history.sent {
        let Some((from, wait)) = sent.wait else {
            continue;
        };
        // Of an actor's connections, the holder is one with a transaction open, if any has.
        let holder = |actor: &ActorId| {
            let mut open = history.transactions.iter().filter(|own| {
                own.column.actor == *actor
                    && own.column != sent.column
                    && own.first < from
                    && (own.last > from || own.end == TransactionEnd::Open)
            });
            lane(open.next().map_or(Column::of(*actor), |own| own.column))
        };
        all.push(model::Wait {
            lane: lane(sent.column),
            from: history.number(from),
            to: if sent.answered > from {
                history.number(sent.answered)
            } else {
                end
            },
            lock: a_lock(Some(wait.lock)),
            holder_lanes: wait.holders.iter().map(holder).collect(),
        });
    }
    all
}
