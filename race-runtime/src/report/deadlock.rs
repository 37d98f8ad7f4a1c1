//! Saying who held and who wanted what in a deadlock.
//!
//! The server ends a deadlock too soon for its last wait to be seen. So one wait of the cycle may be
//! inferred: that of a statement which had no answer, and for which the others wait.

use super::history::{History, Sent};
use super::model::Anomaly;
use super::{Cast, Kind, Rows, a_lock};

pub(super) fn find(cast: &Cast, history: &History) -> Option<Anomaly> {
    let is_victim = |sent: &&Sent| {
        let reply = sent.reply.filter(|reply| !reply.is_injected);
        let error = reply.and_then(|reply| reply.error.as_ref());
        error.is_some_and(|error| error.is_deadlock)
    };
    let victim = history.sent.iter().rfind(is_victim)?;
    let cycle = cycle(history, victim)?;
    let mut steps = Vec::new();
    let mut sides = Vec::new();
    for (at, sent) in cycle.iter().enumerate() {
        let waiter = cycle[(at + cycle.len() - 1) % cycle.len()];
        let holder = cycle[(at + 1) % cycle.len()];
        let held = match taken_by(history, sent, waiter) {
            Some((taker, rows)) => {
                steps.push(history.number(taker.id));
                format!("{rows} from {}", history.number(taker.id))
            }
            None => kind_of_lock(waiter).into(),
        };
        // Without a statement that took it, the lock may be on another table, as for a foreign key.
        let wanted = taken_by(history, holder, sent).and(locked_by(sent));
        steps.push(history.number(sent.id));
        sides.push(format!(
            "{} held {held} and wanted {} at {}",
            cast.list(&[sent.column.actor]),
            wanted.map_or(kind_of_lock(sent).into(), Rows::to_string),
            history.number(sent.id)
        ));
    }
    let victim = cast.list(&[victim.column.actor]);
    let sentence = format!("{}. The server aborted {victim}.", sides.join("; "));
    Some(Anomaly::new("deadlock", sentence, steps))
}

/// Each waits for the next, and the last for the first.
fn cycle<'h>(history: &'h History, victim: &'h Sent) -> Option<Vec<&'h Sent<'h>>> {
    let end = victim.ending?.at;
    // The victim's locks go before its error comes, so the others may have their answers first.
    let newest_wait = |sent: &Sent| sent.wait.map_or(sent.id, |(at, _)| at);
    let overlaps = |sent: &&Sent| sent.id <= end && !sent.ended_before(newest_wait(victim));
    let mut unanswered = Vec::from_iter(history.sent.iter().filter(overlaps));
    let is_superseded = |sent: &Sent, all: &[&Sent]| {
        let is_seen_waiting = |own: &&Sent| own.column == sent.column && own.wait.is_some();
        sent.wait.is_none() && all.iter().any(is_seen_waiting)
    };
    let all = unanswered.clone();
    unanswered.retain(|sent| sent.id == victim.id || !is_superseded(sent, &all));
    let waits_for = |waiter: &Sent, holder: &Sent| {
        let holders = waiter.wait.map_or(&[][..], |(_, wait)| &wait.holders);
        waiter.column != holder.column && holders.contains(&holder.column.actor)
    };
    let mut cycle = vec![victim];
    let is_new = |cycle: &[&Sent], sent: &Sent| cycle.iter().all(|own| own.column != sent.column);
    // Forwards to a wait that was not seen, and then backwards.
    while let Some(next) = unanswered
        .iter()
        .rfind(|own| is_new(&cycle, own) && waits_for(cycle[cycle.len() - 1], own))
    {
        cycle.push(next);
    }
    let last = cycle[cycle.len() - 1];
    while !waits_for(last, cycle[0])
        && let Some(earlier) = unanswered
            .iter()
            .rfind(|own| is_new(&cycle, own) && waits_for(own, cycle[0]))
    {
        cycle.insert(0, earlier);
    }
    if !(cycle.len() > 1 && (last.wait.is_none() || waits_for(last, cycle[0]))) {
        return None;
    }
    let first = (0..cycle.len()).min_by_key(|at| cycle[*at].id)?;
    cycle.rotate_left(first);
    Some(cycle)
}

fn kind_of_lock(waiter: &Sent) -> &'static str {
    a_lock(waiter.wait.map(|(_, wait)| wait.lock))
}

fn locked_by<'s>(sent: &'s Sent) -> Option<&'s Rows> {
    let subject = &sent.subject;
    let read = subject.read.first().filter(|_| subject.kind == Kind::Lock);
    subject
        .advisory_lock
        .as_ref()
        .or(subject.written.as_ref())
        .or(read)
}

/// The earlier statement with which `holder` took what `waiter` wants.
fn taken_by<'h>(
    history: &'h History,
    holder: &Sent,
    waiter: &Sent,
) -> Option<(&'h Sent<'h>, &'h Rows)> {
    let wanted = locked_by(waiter)?;
    let is_earlier = |own: &&Sent| {
        // An advisory lock may outlast its transaction.
        let is_kept = own.transaction == holder.transaction || own.subject.advisory_lock.is_some();
        own.column == holder.column && own.id < holder.id && is_kept
    };
    let earlier = history.sent.iter().filter(is_earlier);
    let mut takers =
        earlier.filter_map(|own| Some((own, locked_by(own).filter(|rows| rows.meets(wanted))?)));
    // A row stays locked from the first on. An advisory lock may have been given up in between.
    match waiter.subject.advisory_lock {
        Some(_) => takers.next_back(),
        None => takers.next(),
    }
}
