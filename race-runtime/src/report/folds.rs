//! Which steps a reader can skip: set-up, and long stretches that touch nothing shared.

use std::collections::{BTreeMap, BTreeSet};

use super::Kind;
use super::history::{History, Sent};
use super::model::{Chart, Fold, Step};
use crate::ids::ActorId;

/// Fewer steps than this are quicker read than explained.
const SHORTEST_SET_UP: usize = 3;
const SHORTEST_STRETCH: usize = 5;

/// The steps must be marked already.
pub(super) fn fold(chart: &mut Chart, history: &History) {
    let is_actors = |step: &Step| !chart.lanes[step.lane].is_body;
    let Some(start) = chart.steps.iter().position(is_actors) else {
        return;
    };
    let (set_up, rest) = chart.steps.split_at_mut(start);
    let has_gone_well = |step: &Step| step.result.as_ref().is_some_and(|own| own.error.is_none());
    if set_up.len() >= SHORTEST_SET_UP {
        let plain = set_up
            .iter_mut()
            .filter(|own| has_gone_well(own) && !own.is_marked);
        plain.for_each(|step| step.fold = Some(Fold::SetUp));
    }
    let unshared = unshared(history, start).unwrap_or_default();
    let is_dull = |step: &Step| unshared.contains(&step.number) && has_gone_well(step);
    for stretch in rest.chunk_by_mut(|a, b| is_dull(a) && is_dull(b)) {
        if stretch.len() >= SHORTEST_STRETCH {
            stretch
                .iter_mut()
                .for_each(|step| step.fold = Some(Fold::Unshared));
        }
    }
}

/// The numbers of the actors' statements, after the first `set_up` steps, that meet no other's.
/// `None` if that cannot be told.
fn unshared(history: &History, set_up: usize) -> Option<BTreeSet<usize>> {
    let is_late = |sent: &&Sent| history.number(sent.id) > set_up;
    let late = || history.sent.iter().filter(is_late);
    let mut users = BTreeMap::<u64, BTreeSet<_>>::new();
    let mut locked = BTreeSet::<u64>::new();
    for sent in late() {
        match (&sent.subject.reach, sent.subject.kind) {
            (Some(reach), _) => {
                locked.extend(&reach.locked);
                for table in reach.read.iter().chain(&reach.locked) {
                    users.entry(*table).or_default().insert(sent.column);
                }
            }
            (None, Kind::Private | Kind::Commit | Kind::Rollback) => {}
            // The body's last checks come too late to matter.
            (None, Kind::Read) if sent.column.actor == ActorId::BODY => {}
            (None, _) => return None,
        }
    }
    let is_shared = |table: &u64| locked.contains(table) && users[table].len() > 1;
    let is_unshared = |sent: &&Sent| {
        let reach = sent.subject.reach.as_ref();
        sent.column.actor != ActorId::BODY
            && reach.is_some_and(|own| !own.read.iter().chain(&own.locked).any(is_shared))
    };
    let has_rivals = BTreeSet::from_iter(late().map(|sent| sent.column)).len() > 1;
    let unshared = late().filter(is_unshared);
    has_rivals.then(|| unshared.map(|sent| history.number(sent.id)).collect())
}
