//! The log's events in words.

use std::fmt;
use std::time::Duration;

use super::text::{count, names, shorten};
use crate::ids::ActorId;
use crate::injection::Moment;
use crate::timeline::{End, Lock, LockWait, Note, Notification, Side, Standing, Stop};

/// The actors' names, by id.
#[derive(Debug, Clone, Default)]
pub(crate) struct Cast(pub Vec<String>);

impl Cast {
    pub fn name(&self, actor: ActorId) -> &str {
        &self.0[actor.index()]
    }

    /// "`a`, `b` and `c`".
    pub fn list(&self, actors: &[ActorId]) -> String {
        names(actors.iter().map(|actor| self.name(*actor)))
    }

    /// "a row lock of `holder`".
    pub fn lock_wait(&self, wait: &LockWait) -> String {
        let whose = if wait.holders.is_empty() {
            "something outside the test".into()
        } else {
            self.list(&wait.holders)
        };
        format!("{} of {whose}", a_lock(Some(wait.lock)))
    }

    pub(super) fn note(&self, note: &Note) -> String {
        match note {
            Note::Ended(end) => end.to_string(),
            Note::Paused(stop) => format!("pauses {stop}"),
            Note::Blocked(wait) => format!("waits for {}", self.lock_wait(wait)),
            Note::WaitsAtGate(gate) => format!("waits at `{gate}`"),
            Note::OpensGate(gate) => format!("opens `{gate}`"),
            Note::CallsStub(stub) => format!("calls `{stub}`"),
            Note::AnswersStub(stub) => format!("answers `{stub}`"),
            Note::Counts { counter, to } => format!("counts `{counter}` to {to}"),
            Note::Crashes => "crashes".into(),
            Note::Notified(Notification { channel, payload }) if payload.is_empty() => {
                format!("is notified on `{channel}`")
            }
            Note::Notified(Notification { channel, payload }) => {
                format!("is notified on `{channel}`: '{payload}'")
            }
            Note::Injected(kind, moment, sql) => {
                let kind = kind.participle();
                match moment {
                    Moment::Unsent => format!("fault: {kind} before it sends {}", shorten(sql, 60)),
                    Moment::Before => format!("fault: {kind} at {}", shorten(sql, 60)),
                    Moment::After => format!("fault: {kind} before the answer"),
                    Moment::Meanwhile | Moment::Wait(_) => format!("fault: {kind} while it waits"),
                }
            }
            Note::Commits => "commits".into(),
            Note::StopsAfterRow(rows) => format!("has written {}", count((*rows).into(), "row")),
            Note::GetsAnswer => "gets its answer".into(),
            Note::Sleeps(by) => {
                let by = Duration::from_millis(by.as_millis() as u64);
                format!("sleeps for {}", humantime::format_duration(by))
            }
            Note::SetsClock => "sets the clock".into(),
            Note::AdvancesClock(by) => {
                format!("advances the clock by {}", humantime::format_duration(*by))
            }
            Note::TimerFires => "its timer fires, as nothing else can move".into(),
        }
    }

    pub(super) fn standing(&self, standing: &Standing) -> String {
        let subject = |actor: &ActorId| match *actor {
            ActorId::NOBODY => "A task of no actor".into(),
            actor => format!("`{}`", self.name(actor)),
        };
        match standing {
            Standing::Blocked { actor, wait, sql } => {
                format!(
                    "{} is waiting for {}, in: {}",
                    subject(actor),
                    self.lock_wait(wait),
                    shorten(sql, 60)
                )
            }
            Standing::Unanswered { actor, sql } => {
                format!(
                    "{} has had no answer yet to: {}",
                    subject(actor),
                    shorten(sql, 60)
                )
            }
            Standing::Held { actor, text } => {
                format!(
                    "{} has not had its turn yet for: {}",
                    subject(actor),
                    shorten(text, 60)
                )
            }
            Standing::Paused { actor, stop } => format!("{} is paused {stop}.", subject(actor)),
            Standing::AtGate { actor, gate } => {
                format!("{} is waiting at gate `{gate}`.", subject(actor))
            }
            Standing::AtStub { actor, stub } => {
                format!("{} is waiting for the answer of `{stub}`.", subject(actor))
            }
            Standing::Listening { actor } => {
                format!("{} is listening for a notification.", subject(actor))
            }
            Standing::PoolExhausted { pool, size, takers } => {
                let pool = match *pool {
                    ActorId::BODY => "The test's pool".into(),
                    actor => format!("The pool of `{}`", self.name(actor)),
                };
                format!(
                    "{pool} is exhausted (pool_size = {size}): its connections are with {}.",
                    self.list(takers)
                )
            }
        }
    }
}

pub(crate) fn a_lock(lock: Option<Lock>) -> &'static str {
    match lock {
        Some(Lock::Advisory) => "an advisory lock",
        Some(Lock::Row) => "a row lock",
        Some(Lock::Gap) => "a gap lock",
        Some(Lock::Table) => "a table lock",
        Some(Lock::Other) | None => "a lock",
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished(result) if result.is_empty() => f.write_str("finished"),
            Self::Finished(result) => write!(f, "finished: {result}"),
            Self::Cancelled => f.write_str("is cancelled"),
            Self::Failed => f.write_str("fails"),
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = match self.side {
            Side::Before => "before",
            Side::After => "after",
        };
        write!(f, "{side} `{}`", self.pattern)?;
        if self.nth > 1 {
            write!(f, " (match {})", self.nth)?;
        }
        Ok(())
    }
}
