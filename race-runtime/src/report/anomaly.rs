//! Saying in one sentence what has happened, where the order shows it.
//!
//! Each sentence states only what the timeline has. It takes a sign that two statements are about
//! the same rows, and a write that was committed: in any doubt there is none.

use std::collections::BTreeMap;

use super::history::{History, Sent};
use super::model::Anomaly;
use super::{Assignment, Cast, Kind, Rows, deadlock};
use crate::timeline::EventId;

/// How many of one actor's stale reads are tried against another's, for a write skew.
const MAX_STALE_READS: usize = 20;

/// A read that has ended well.
struct Read<'a> {
    sent: &'a Sent<'a>,
    rows: &'a Rows,
    /// The one row that it returned, by its values.
    returned: Option<Rows>,
    /// Any row of those may have changed its result.
    is_broad: bool,
    /// It says that there is no such row.
    is_empty: bool,
}

/// A write that has changed some row, and was committed.
struct Write<'a> {
    sent: &'a Sent<'a>,
    rows: &'a Rows,
    commit: EventId,
}

struct Finder<'a> {
    cast: &'a Cast,
    history: &'a History<'a>,
    reads: Vec<Read<'a>>,
    writes: Vec<Write<'a>>,
}

pub(super) fn find(cast: &Cast, history: &History) -> Option<Anomaly> {
    let write = |sent| Write::of(sent, history);
    let finder = Finder {
        cast,
        history,
        reads: history.sent.iter().flat_map(Read::of).collect(),
        writes: history.sent.iter().filter_map(write).collect(),
    };
    deadlock::find(cast, history)
        .or_else(|| finder.writes.iter().find_map(|own| finder.lost_update(own)))
        .or_else(|| {
            history
                .sent
                .iter()
                .find_map(|own| finder.check_then_insert(own))
        })
        .or_else(|| finder.write_skew())
}

impl<'a> Read<'a> {
    fn of(sent: &'a Sent) -> Vec<Self> {
        let Some(reply) = sent.reply.filter(|_| !sent.has_failed()) else {
            return Vec::new();
        };
        let cells = reply.first_row.as_ref().filter(|_| reply.rows == Some(1));
        let values = cells.map(|row| (row.decode)(row)).unwrap_or_default();
        let is_zero = matches!(&values[..], [(_, value)] if value == "0" || value == "false");
        let read = |rows: &'a Rows| Self {
            sent,
            rows,
            returned: cells.filter(|_| !rows.is_summed_up).map(|_| Rows {
                table: rows.table.clone(),
                equal: values.iter().cloned().collect(),
                ..Rows::default()
            }),
            is_broad: rows.is_summed_up || reply.rows != Some(1),
            is_empty: reply.rows == Some(0) || rows.is_summed_up && is_zero,
        };
        let is_query = matches!(sent.subject.kind, Kind::Read | Kind::Lock);
        sent.subject
            .read
            .iter()
            .filter(|_| is_query)
            .map(read)
            .collect()
    }

    fn has_read(&self, rows: &Rows) -> bool {
        let has_returned = self
            .returned
            .as_ref()
            .is_some_and(|own| own.agrees_with(rows));
        self.rows.meets(rows) || has_returned && self.rows.may_meet(rows)
    }

    fn depends_on(&self, rows: &Rows) -> bool {
        self.has_read(rows) || self.is_broad && self.rows.may_meet(rows)
    }

    /// Whether `sent` adds a row. An upsert does, of a row that this has not found.
    fn is_followed_by_insert(&self, sent: &Sent) -> bool {
        sent.subject.kind == Kind::Insert || sent.subject.is_upsert && self.is_empty
    }

    /// The write is another actor's, and came too late for it.
    fn has_missed(&self, write: &Write) -> bool {
        self.sent.column.actor != write.sent.column.actor && self.sent.ended_before(write.commit)
    }
}

impl<'a> Write<'a> {
    fn of(sent: &'a Sent, history: &History) -> Option<Self> {
        sent.reply?.changed.filter(|rows| *rows > 0)?;
        Some(Self {
            sent,
            rows: sent.subject.written.as_ref()?,
            commit: history.commit_of(sent)?,
        })
    }
}

impl<'a> Finder<'a> {
    fn name(&self, sent: &Sent) -> String {
        self.cast.list(&[sent.column.actor])
    }

    fn at(&self, sent: &Sent) -> usize {
        self.history.number(sent.id)
    }

    /// The latest of the reads before `sent` on its connection that pass `test`.
    fn read_before(&self, sent: &Sent, test: impl Fn(&Read) -> bool) -> Option<&Read<'a>> {
        let is_earlier = |own: &Read| own.sent.column == sent.column && own.sent.id < sent.id;
        self.reads.iter().rfind(|own| is_earlier(own) && test(own))
    }

    /// "changed it in between, at 5", and the numbers in that.
    fn in_between(&self, did: &str, other: &Write, read: &Read) -> (String, Vec<usize>) {
        let at = self.at(other.sent);
        if other.sent.id > read.sent.id {
            return (format!("{did} in between, at {at}"), vec![at]);
        }
        let commit = self.history.number(other.commit);
        let words = format!("{did} at {at}, but committed only after that read, at {commit}");
        (words, vec![at, commit])
    }

    fn lost_update(&self, write: &Write) -> Option<Anomaly> {
        let read = self.read_before(write.sent, |own| own.has_read(write.rows))?;
        let is_change = |own: &Write| !read.is_followed_by_insert(own.sent);
        // Whatever others changed while it had its lock, those were other rows.
        let is_locked =
            read.sent.subject.kind == Kind::Lock && read.sent.transaction == write.sent.transaction;
        let other = self.writes.iter().find(|other| {
            is_change(other)
                && read.has_missed(other)
                && other.commit < write.sent.answered
                && other.rows.meets(write.rows)
                && read.has_read(other.rows)
        });
        let other = other.filter(|_| is_change(write) && !is_locked)?;
        let (between, mut steps) = self.in_between("changed it", other, read);
        steps.extend([self.at(read.sent), self.at(write.sent)]);
        let sentence = format!(
            "{} read {} at {} and wrote it at {}; {} {between}.",
            self.name(write.sent),
            write.rows.table,
            self.at(read.sent),
            self.at(write.sent),
            self.name(other.sent),
        );
        let (own, others) = (&write.sent.subject.assigned, &other.sent.subject.assigned);
        let is_lost = own
            .iter()
            .any(|(column, how)| *how == Assignment::Overwrites && others.contains_key(column));
        let kind = if is_lost { "lost update" } else { "stale read" };
        Some(Anomaly::new(kind, sentence, steps))
    }

    fn check_then_insert(&self, insert: &Sent) -> Option<Anomaly> {
        let rows = insert.subject.written.as_ref()?;
        let has_collided = match &insert.reply?.error {
            Some(error) if error.state.starts_with("23") => true,
            _ => Write::of(insert, self.history).map(|_| false)?,
        };
        let read = self.read_before(insert, |own| own.depends_on(rows))?;
        let other = self.writes.iter().find(|other| {
            read.is_followed_by_insert(insert)
                && read.is_followed_by_insert(other.sent)
                && read.has_missed(other)
                && other.sent.answered < insert.answered
                && read.depends_on(other.rows)
        })?;
        let (between, mut steps) = self.in_between("inserted into it", other, read);
        steps.extend([self.at(read.sent), self.at(insert)]);
        let sentence = format!(
            "{} checked {} at {} and {} into it at {}; {} {between}.",
            self.name(insert),
            rows.table,
            self.at(read.sent),
            if has_collided {
                "failed to insert"
            } else {
                "inserted"
            },
            self.at(insert),
            self.name(other.sent),
        );
        Some(Anomaly::new("check, then insert", sentence, steps))
    }

    fn write_skew(&self) -> Option<Anomaly> {
        let mut stale = BTreeMap::<_, Vec<_>>::new();
        // What a locking read has passed by, it was meant to.
        for read in self
            .reads
            .iter()
            .filter(|own| own.sent.subject.kind == Kind::Read)
        {
            let is_missed = |own: &&Write| read.has_missed(own) && read.depends_on(own.rows);
            for write in self.writes.iter().filter(is_missed) {
                let own = stale
                    .entry((read.sent.column, write.sent.column))
                    .or_default();
                if own.len() < MAX_STALE_READS {
                    own.push((read, write));
                }
            }
        }
        for ((first, second), missed) in &stale {
            let Some(others) = stale.get(&(*second, *first)) else {
                continue;
            };
            for (read, other_write) in missed {
                for (other_read, write) in others {
                    if self.is_last_look(read, write, other_write)
                        && self.is_last_look(other_read, other_write, write)
                        && !write.rows.meets(other_write.rows)
                    {
                        return Some(self.skew([(read, write), (other_read, other_write)]));
                    }
                }
            }
        }
        None
    }

    /// Whether `read` is the latest before `write` that depends on the rows of `missed`.
    fn is_last_look(&self, read: &Read, write: &Write, missed: &Write) -> bool {
        let last = self.read_before(write.sent, |own| own.depends_on(missed.rows));
        last.is_some_and(|last| last.sent.id == read.sent.id)
    }

    fn skew(&self, sides: [(&Read, &Write); 2]) -> Anomaly {
        let [first, second] = sides.map(|(read, write)| {
            format!(
                "{} read {} at {} and wrote {} at {}",
                self.name(read.sent),
                read.rows.table,
                self.at(read.sent),
                write.rows.table,
                self.at(write.sent)
            )
        });
        let steps = sides.map(|(read, write)| [self.at(read.sent), self.at(write.sent)]);
        let sentence = format!("{first}; {second}. Neither saw the other's write.");
        Anomaly::new("write skew", sentence, steps.concat())
    }
}
