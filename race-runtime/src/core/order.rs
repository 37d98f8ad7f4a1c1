//! What an explored run is given to follow, and what it gives back.

use std::sync::Arc;

use super::Serial;
use super::footprints::Unreduced;
use super::policy::Follow;
use crate::search::{Schedule, Step, Tables, Token};

#[derive(Clone)]
pub(crate) enum Order {
    Schedule {
        schedule: Schedule,
        /// If its steps get footprints: the tables on which none is parked.
        reduction: Option<Tables>,
    },
    Token {
        token: Token,
        /// The statement that the token stops between its rows.
        stopped_sql: Option<Arc<str>>,
    },
    Serial(Serial),
}

/// The steps of a run, and what they say about the search.
#[derive(Default)]
pub(crate) struct Trace {
    pub steps: Vec<Step>,
    /// How the actors affected each other in a way that footprints do not show, if they did.
    pub unreducible: Option<&'static str>,
    pub unreduced: Unreduced,
    /// The tables on which no statement may be parked, by what was known and by this run.
    pub ordinary: Tables,
    pub holds_starts: bool,
    pub has_cut_polling: bool,
    /// A statement or call of no actor went by unscheduled while actors were at work.
    pub has_strays: bool,
}

impl Order {
    /// The one in which nobody is preempted.
    pub fn usual() -> Self {
        Self::Schedule {
            schedule: Schedule::default(),
            reduction: None,
        }
    }

    /// Whether the two give the same run. What a schedule remembers only saves questions.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Schedule {
                    schedule,
                    reduction,
                },
                Self::Schedule {
                    schedule: other,
                    reduction: others,
                },
            ) => {
                schedule.moves == other.moves && schedule.then == other.then && reduction == others
            }
            _ => false,
        }
    }

    /// The statement that it stops between its rows.
    pub fn stopped_sql(&self) -> Option<&str> {
        match self {
            Self::Schedule { schedule, .. } => schedule.stopped_sql.as_deref(),
            Self::Token { stopped_sql, .. } => stopped_sql.as_deref(),
            Self::Serial(_) => None,
        }
    }

    pub(super) fn policy(&self) -> Follow {
        match self {
            Self::Schedule { schedule, .. } => Follow::schedule(&schedule.moves, schedule.then),
            Self::Token { token, .. } => Follow::token(&token.moves),
            Self::Serial(_) => Follow::token(&[]),
        }
    }
}
