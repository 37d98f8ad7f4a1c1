//! The runs that reduction never skips.
//!
//! In a *window*, one lane goes to one point; another, and then the rest, go as far as they can;
//! then the first finishes. A lane's points are read from its *lead*: the run in which it goes
//! whenever it can. So all leads come first, and then the windows, the simplest kind first.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use super::step::{Lane, Manner, Move, Stage, Step, Write, usual_choice};
use super::{Answers, Schedule};

/// A statement is stopped after each of this many rows, at most.
pub(crate) const MAX_STOPPED_ROWS: u64 = 16;

/// Who goes once a schedule's moves have been made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Preference {
    #[default]
    Usual,
    Lead(Lane),
    Window {
        stopped: Lane,
        first: Lane,
    },
}

/// Whether a statement is an INSERT, an UPDATE or the like, and so can be stopped between rows.
pub(crate) type HasRows<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Clone, Copy)]
struct Window {
    stopped: Lane,
    first: Lane,
    /// The step of the lead at which, or in which, it is stopped. With `Manner::Plain` that step
    /// has not gone.
    at: usize,
    manner: Manner,
}

#[derive(Default)]
pub(crate) struct Windows {
    /// Every lane that has been seen, with its lead once that has been run.
    leads: BTreeMap<Lane, Option<Vec<Step>>>,
    /// The windows at the very first step that have been run as serial orders.
    serial: HashSet<(Lane, Lane)>,
    /// Made once every lane has its lead.
    queue: Option<VecDeque<Window>>,
    latest: Option<Window>,
    /// The lane whose lead was asked for last.
    awaited: Option<Lane>,
}

impl Preference {
    /// `enabled` is not empty.
    pub fn choose(&mut self, last: Option<Lane>, enabled: &[Lane]) -> Lane {
        match *self {
            Self::Lead(lane) if enabled.contains(&lane) => lane,
            Self::Usual | Self::Lead(_) => usual_choice(last, enabled),
            Self::Window { stopped, first } => {
                let mut others = enabled.to_vec();
                others.retain(|lane| *lane != stopped);
                if others.is_empty() {
                    *self = Self::Usual;
                    stopped
                } else if others.contains(&first) && last.is_none_or(|last| !others.contains(&last))
                {
                    first
                } else {
                    usual_choice(last, &others)
                }
            }
        }
    }

    /// Whether it would have made this run.
    fn gives(mut self, steps: &[Step]) -> bool {
        let mut last = None;
        steps.iter().all(|step| {
            let lane = self.choose(last.replace(step.lane), &step.enabled);
            step.made() == Move::plain(lane)
        })
    }
}

impl Windows {
    /// Takes in a run that has passed, which may save a lead or a window.
    pub fn note(&mut self, steps: &[Step]) {
        if self.queue.is_some() {
            return;
        }
        for lane in steps.iter().flat_map(|step| &step.enabled) {
            self.leads.entry(*lane).or_default();
        }
        let awaited = self.awaited.take();
        for (lane, lead) in self.leads.iter_mut().filter(|(_, lead)| lead.is_none()) {
            if awaited == Some(*lane) || Preference::Lead(*lane).gives(steps) {
                *lead = Some(steps.into());
            }
        }
        let Some(start) = steps.first() else { return };
        let first = start.lane;
        for &stopped in &start.enabled {
            if (Preference::Window { stopped, first }).gives(steps) {
                self.serial.insert((stopped, first));
            }
        }
    }

    /// The next lead or window that has not been run.
    pub fn next(&mut self, has_rows: HasRows) -> Option<Schedule> {
        if let Some((&lane, _)) = self.leads.iter().find(|(_, lead)| lead.is_none()) {
            self.awaited = Some(lane);
            return Some(Schedule {
                then: Preference::Lead(lane),
                ..Schedule::default()
            });
        }
        if self.queue.is_none() {
            self.queue = Some(self.all(has_rows));
        }
        self.latest = self.queue.as_mut()?.pop_front();
        self.latest.map(|window| self.schedule(window))
    }

    /// How many are known to be still to come.
    pub fn left(&self) -> usize {
        self.queue.as_ref().map_or(0, VecDeque::len)
    }

    /// Up to `count` of the windows that `next` is going to give.
    pub fn ahead(&self, count: usize) -> Vec<Schedule> {
        let queue = self.queue.iter().flatten().take(count);
        queue.map(|window| self.schedule(*window)).collect()
    }

    /// The latest window's statement was not stopped, so it will not be after more rows either.
    pub fn skip_later_rows(&mut self) {
        let (Some(latest), Some(queue)) = (self.latest, &mut self.queue) else {
            return;
        };
        queue.retain(|window| {
            let is_same_step = window.stopped == latest.stopped && window.at == latest.at;
            !(is_same_step && matches!(window.manner, Manner::StopAfterRow(_)))
        });
    }

    fn lead(&self, lane: Lane) -> &[Step] {
        self.leads[&lane].as_ref().expect("its lead has been run")
    }

    fn schedule(&self, window: Window) -> Schedule {
        let Window { stopped, first, .. } = window;
        let (before, rest) = self.lead(stopped).split_at(window.at);
        let mut moves: Vec<_> = before.iter().map(Step::made).collect();
        if window.manner != Manner::Plain {
            moves.push(Move {
                lane: stopped,
                manner: window.manner,
            });
        }
        let answers: Vec<Arc<Answers>> = before.iter().map(|step| step.answers.clone()).collect();
        let write = rest[0].write.as_ref();
        Schedule {
            moves,
            then: Preference::Window { stopped, first },
            answers,
            stopped_sql: write
                .filter(|_| matches!(window.manner, Manner::StopAfterRow(_)))
                .map(|write| write.sql.clone()),
            preemptions: 1,
            simpler: None,
        }
    }

    /// Each lane's statements that may write or lock.
    fn writes(&self) -> BTreeMap<(Lane, &str), &Write> {
        let steps = self.leads.values().flatten().flatten();
        steps
            .filter_map(|step| Some((step.lane, step.write.as_ref()?)))
            .map(|(lane, write)| ((lane, &*write.sql), write))
            .collect()
    }

    fn all(&self, has_rows: HasRows) -> VecDeque<Window> {
        let writes = self.writes();
        let mut all = Vec::new();
        for &stopped in self.leads.keys() {
            let lead = self.lead(stopped);
            for (at, step) in lead.iter().enumerate() {
                if step.lane != stopped {
                    continue;
                }
                let mut add = |manner, firsts: BTreeSet<Lane>| {
                    let others = firsts.into_iter().filter(|first| *first != stopped);
                    all.extend(others.map(|first| Window {
                        stopped,
                        first,
                        at,
                        manner,
                    }));
                };
                let enabled = || step.enabled.iter().copied();
                let is_new = |first: &Lane| at > 0 || !self.serial.contains(&(stopped, *first));
                add(Manner::Plain, enabled().filter(is_new).collect());

                let later = &lead[at + 1..];
                if is_answered(step, later) {
                    // Its effect may be what wakes another lane.
                    let woken = later.first().into_iter().flat_map(|next| &next.enabled);
                    add(
                        Manner::HoldAnswer,
                        enabled().chain(woken.copied()).collect(),
                    );
                }
                let has_several = |write: &&Write| write.rows > 1 && has_rows(&write.sql);
                let Some(write) = step.write.as_ref().filter(has_several) else {
                    continue;
                };
                let is_rival = |lane: &Lane| {
                    let mut own = writes.iter().filter(|((writer, _), _)| writer == lane);
                    own.any(|(_, other)| write.may_meet(other))
                };
                let rivals: BTreeSet<_> = enabled().filter(is_rival).collect();
                for rows in 1..=(write.rows - 1).min(MAX_STOPPED_ROWS) {
                    add(Manner::StopAfterRow(rows as u32), rivals.clone());
                }
            }
        }
        all.sort_by_key(|window| window.manner);
        all.into()
    }
}

/// Whether the step ends in an answer to its actor.
fn is_answered(step: &Step, later: &[Step]) -> bool {
    let next = later.iter().find(|next| next.lane == step.lane);
    step.stage != Stage::Mark && next.is_none_or(|next| next.stage != Stage::Commit)
}
