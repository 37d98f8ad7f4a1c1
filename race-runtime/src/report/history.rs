//! A timeline as statements and transactions: when each ran, waited and became visible to others.

use std::collections::BTreeMap;

use super::model::TransactionEnd;
use super::{Kind, Subject};
use crate::timeline::{Action, Column, Ending, EventId, LockWait, Note, Reply, Timeline};

/// Those of a timeline's statements.
pub(crate) type Subjects = BTreeMap<EventId, Subject>;

pub(super) struct Sent<'a> {
    pub id: EventId,
    pub column: Column,
    pub subject: Subject,
    pub reply: Option<&'a Reply>,
    /// The event that has its answer, which is later than `id` if it had to wait.
    pub answered: EventId,
    /// Its last event, which may be its commit.
    pub last: EventId,
    pub ending: Option<Ending>,
    pub wait: Option<(EventId, &'a LockWait)>,
    pub transaction: usize,
}

/// A statement in autocommit is one too.
pub(super) struct Transaction {
    pub column: Column,
    pub first: EventId,
    pub last: EventId,
    pub end: TransactionEnd,
}

pub(super) struct History<'a> {
    pub sent: Vec<Sent<'a>>,
    pub transactions: Vec<Transaction>,
    timeline: &'a Timeline,
}

impl Sent<'_> {
    pub fn has_failed(&self) -> bool {
        self.reply.is_some_and(|reply| reply.error.is_some())
    }

    /// Whether it had ended before that event.
    pub fn ended_before(&self, event: EventId) -> bool {
        self.ending.is_some_and(|ending| ending.at < event)
    }
}

impl<'a> History<'a> {
    pub fn new(timeline: &'a Timeline, subjects: &Subjects) -> Self {
        let mut sent = statements(timeline, subjects);
        let transactions = transactions(&mut sent);
        Self {
            sent,
            transactions,
            timeline,
        }
    }

    /// As the report shows it.
    pub fn number(&self, event: EventId) -> usize {
        self.timeline.number(event)
    }

    /// The event with which the statement's work became visible, if it did.
    pub fn commit_of(&self, sent: &Sent) -> Option<EventId> {
        let own = &self.transactions[sent.transaction];
        (own.end == TransactionEnd::Committed).then_some(own.last)
    }
}

fn statements<'a>(timeline: &'a Timeline, subjects: &Subjects) -> Vec<Sent<'a>> {
    let mut all = Vec::<Sent>::new();
    for event in timeline.events() {
        let id = event.id;
        if let Action::Statement { reply, ending, .. } = &event.action {
            all.push(Sent {
                id,
                column: event.column,
                subject: subjects.get(&id).cloned().unwrap_or_default(),
                reply: reply.as_ref(),
                answered: id,
                last: id,
                ending: *ending,
                wait: None,
                transaction: 0,
            });
        }
        let Some(own) = all.iter_mut().rfind(|own| own.column == event.column) else {
            continue;
        };
        match &event.action {
            Action::Answered(reply) => {
                own.reply = Some(reply);
                own.answered = id;
                own.last = id;
            }
            Action::Note(Note::Blocked(wait)) => own.wait = Some((id, wait)),
            Action::Note(Note::Commits) => own.last = id,
            _ => {}
        }
    }
    all
}

fn transactions(all: &mut [Sent]) -> Vec<Transaction> {
    let mut transactions = Vec::new();
    // For each column: its open transaction, and whether all of that may still commit.
    let mut open = BTreeMap::new();
    for sent in all {
        let was_open = open.contains_key(&sent.column);
        let (at, is_whole) = open.entry(sent.column).or_insert_with(|| {
            transactions.push(Transaction {
                column: sent.column,
                first: sent.id,
                last: sent.id,
                end: TransactionEnd::Open,
            });
            (transactions.len() - 1, true)
        });
        sent.transaction = *at;
        *is_whole &= !sent.has_failed() && sent.subject.kind != Kind::Rollback;
        let own = &mut transactions[*at];
        own.last = sent.last;
        if sent.ending.is_some_and(|ending| !ending.is_in_transaction) {
            // A connection that was lost has had no COMMIT.
            let commits = !was_open || sent.subject.kind == Kind::Commit;
            own.end = match (commits && !sent.has_failed(), *is_whole) {
                (true, true) => TransactionEnd::Committed,
                (true, false) => TransactionEnd::Mixed,
                (false, _) => TransactionEnd::RolledBack,
            };
            open.remove(&sent.column);
        }
    }
    transactions
}
