//! The end of a run, which is the same after a pass, a panic, an `Err` and a timeout.

use std::time::{Duration, Instant};

use super::lookout::look;
use super::supervisor::Supervisor;
use crate::report::{Blame, Fault};
use crate::stage::{Actor, BODY, Doing, Phase, State, Who};
use crate::tap::Tap;

/// Tasks are cancelled when nothing has happened for this long, or when they have had `MOST` in all.
const GRACE: Duration = Duration::from_secs(1);
const MOST: Duration = Duration::from_secs(4);

pub(super) fn timed_out(state: &State, timeout: Duration) -> Fault {
    let (waiter, time) =
        (state.waiters.values().find(|waiter| waiter.task == Some(BODY)), humantime::format_duration(timeout));
    let doing = match waiter.map(|waiter| &waiter.doing) {
        Some(Doing::Expecting(what)) => format!(", waiting {what}"),
        Some(Doing::Gate(gate)) => format!(", waiting at gate `{gate}`"),
        Some(Doing::Stub(stub)) => format!(", waiting for the answer of `{stub}`"),
        Some(Doing::Pause(at)) => format!(", waiting for the pause {}", state.pauses[*at].describe()),
        Some(Doing::Other) | None => String::new(),
    };
    let mut fault = Fault::new(Blame::Timeout, format!("the test timed out after {time}{doing}"));
    if let Some(waiter) = waiter.filter(|_| !doing.is_empty()) {
        fault = fault.at(waiter.place);
        if let Doing::Pause(at) = waiter.doing {
            fault = fault.advise(state.statements_instead(at));
        }
    }
    let is_idle = |(id, actor): &(usize, &Actor)| {
        let is_alive = *id != BODY && actor.tasks.iter().any(|task| state.tasks[*task].end.is_none());
        is_alive
            && !state.turns.iter().any(|turn| turn.actor == *id)
            && actor.last_active.elapsed() > timeout / 2
            && !state.busy().any(|(_, conn)| conn.owner.actor == *id)
            && state.stopped(&Who::Actor(*id)).is_none()
    };
    for (_, actor) in state.actors.iter().enumerate().filter(is_idle).take(5) {
        fault = fault
            .advise(format!("`{}` has long sent nothing: it waits for something outside the database.", actor.name));
    }
    fault.advise("If it is only slow, raise `timeout`, or set RACE_TIMEOUT for every test.")
}

/// Records who waits for whom if the run has just failed, and then lets everything go.
pub(super) fn let_go(tap: &Tap, pool_size: u32) {
    if tap.stage.state().frozen {
        let waits = look(tap).map(|(waits, _)| waits).unwrap_or_default();
        let mut state = tap.stage.state();
        if state.frozen {
            state.record_waits(&waits, pool_size as usize);
        }
    }
    tap.stage.state().let_go();
}

/// Awaits the tasks, and cancels those that will not end.
pub(super) async fn finish_tasks(supervisor: &mut Supervisor<'_>, pool_size: u32) {
    let (tap, start) = (supervisor.tap, Instant::now());
    let mut progress = (0, start);
    loop {
        let_go(tap, pool_size);
        supervisor
            .until(|state| {
                if state.epoch != progress.0 {
                    progress = (state.epoch, Instant::now());
                }
                if state.sight.is_stuck(state) || progress.1.elapsed() > GRACE || start.elapsed() > MOST {
                    (0..state.tasks.len()).for_each(|task| state.cut_short(task));
                }
                // Nobody is left to answer a stub. A caller that has been woken may have its answer already.
                let callers = state.waiters.values().filter(|waiter| matches!(waiter.doing, Doing::Stub(_)));
                for task in callers.filter_map(|waiter| waiter.task).collect::<Vec<_>>() {
                    if state.tasks[task].is_asleep() {
                        state.cut_short(task);
                    }
                }
                state.frozen || state.tasks.iter().all(|task| task.end.is_some()) && !awaits_rollback(state, progress.1)
            })
            .await;
        let mut state = tap.stage.state();
        if let Some(at) = state.pauses.iter().position(|pause| pause.reached.is_none()) {
            let fault = state
                .unreached(at, &format!("`{}` got to the end of the test", state.actors[state.pauses[at].actor].name));
            state.fail(fault);
        }
        if let Some(fault) = state.unawaited_sql_error() {
            state.fail(fault);
        }
        if !state.frozen {
            state.phase = Phase::Over;
            return;
        }
    }
}

/// Whether a pause may yet be reached by the ROLLBACK of a dropped transaction.
fn awaits_rollback(state: &State, since: Instant) -> bool {
    state.fault.is_none()
        && state.pauses.iter().any(|pause| pause.reached.is_none())
        && !state.sight.is_quiet(state)
        && since.elapsed() < GRACE
}

/// Cuts every connection. A statement that is still running is ended first, so that no release lets it through.
pub(super) fn cut_connections(tap: &Tap) {
    let busy: Vec<_> = tap.stage.state().busy().map(|(_, conn)| conn.server_id).collect();
    if !busy.is_empty() {
        let _ = tap.database.evict(|id| busy.contains(&id));
    }
    let mut state = tap.stage.state();
    state.conns.values_mut().for_each(|conn| conn.cut = true);
    state.wake_relays();
}
