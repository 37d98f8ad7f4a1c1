//! Saying, from the state of a run, why it has failed. Nothing here does I/O.

mod party;
mod pause;
mod pool;

use std::time::Duration;

pub(crate) use party::{error_of, hopeless, last_words, name_of, resolve, way_past_locks};
pub(crate) use pause::unreached;

use crate::core::{ActorKind, MAX_STEPS, Phase, Place, Problem, Run, TaskKind, WaitKind, Who};
use crate::ids::{ActorId, TaskId};
use crate::report::{Blame, Fault};

pub(crate) fn of_problem(run: &Run, problem: &Problem) -> Fault {
    match *problem {
        Problem::Stuck => stuck(run),
        Problem::PauseNotReached(pause) => {
            let actor = name_of(run, &Who::Actor(run.pauses().get(pause).actor()));
            unreached(run, pause, &format!("{actor} got to the end of the test"))
        }
        Problem::UnawaitedError(task) => {
            let name = name_of(run, &Who::Task(task));
            let error = run.unawaited_error().unwrap_or_default();
            Fault::new(
                Blame::User,
                format!(
                    "{name} died of an SQL error, and nobody awaited it: \
                 {error}"
                ),
            )
            .advise(
                "The rest of its work did not run. If the error is expected, await the task and \
                 check its result.",
            )
        }
        Problem::Leak(ref leak) => pool::of_leak(run, leak),
        Problem::PoolDeadlock(ref holders) => pool::of_deadlock(run, holders),
        Problem::TooManySteps => Fault::misuse(
            format!("one run of the exploration took more than {MAX_STEPS} steps"),
            "Give the actors less to do, or use `stress`.",
        ),
    }
}

/// What the test is waiting for, as the end of a sentence.
struct Awaited {
    words: String,
    place: Option<Place>,
    advice: Option<String>,
}

impl Awaited {
    fn of(run: &Run) -> Self {
        let plain = |words: String| Self {
            words,
            place: None,
            advice: None,
        };
        if run.phase() != Phase::Body {
            return plain(format!(
                ", waiting for {} after the body had ended",
                work_left(run)
            ));
        }
        for wait in run.waits().of(TaskId::BODY) {
            let mut advice = None;
            let words = match &wait.kind {
                WaitKind::Event(what) | WaitKind::Observation(what) => format!(", waiting {what}"),
                WaitKind::Until(what) => format!(", waiting until {what}"),
                WaitKind::Gate(gate) => format!(", waiting at gate `{gate}`"),
                WaitKind::Stub(stub) => format!(", waiting for the answer of `{stub}`"),
                WaitKind::Pause(pause) => {
                    advice = Some(pause::statements_instead(run, *pause));
                    format!(
                        ", waiting for the pause {}",
                        run.pauses().get(*pause).stop()
                    )
                }
                WaitKind::Quiet | WaitKind::Turn => continue,
            };
            return Self {
                words,
                place: Some(wait.place),
                advice,
            };
        }
        plain(String::new())
    }

    fn into_fault(self, blame: Blame, start: &str) -> Fault {
        let mut fault = Fault::new(blame, format!("{start}{}", self.words));
        fault.advice.extend(self.advice);
        match self.place {
            Some(place) => fault.at(place),
            None => fault,
        }
    }
}

fn actors_with_tasks(run: &Run) -> Vec<ActorId> {
    let live = run.actors().live(TaskKind::Foreground);
    let mut actors: Vec<_> = live.map(|task| run.actors().task(task).actor()).collect();
    actors.sort_unstable();
    actors.dedup();
    actors
}

fn work_left(run: &Run) -> String {
    match &actors_with_tasks(run)[..] {
        [] => "the work that the actors had spawned".into(),
        actors => format!("{} to finish", run.actors().cast().list(actors)),
    }
}

/// The actors that have a task, and wait neither for the database nor for the test.
fn waiting_elsewhere(run: &Run) -> impl Iterator<Item = &str> {
    let is_elsewhere = |actor: &ActorId| {
        run.actors().get(*actor).kind() == ActorKind::Application
            && !run.turns().has(*actor)
            && !run
                .connections()
                .of(*actor)
                .any(|conn| conn.is_awaited() || conn.is_listening())
            && run.stopped(&Who::Actor(*actor)).is_none()
    };
    actors_with_tasks(run)
        .into_iter()
        .filter(is_elsewhere)
        .map(|actor| run.actors().get(actor).name())
        .take(5)
}

const BACKGROUND: &str = "A task that never ends must be started with `background`, and is then \
     cancelled with the body.";

/// `silence` is how long no actor has got anywhere.
pub(crate) fn timed_out(run: &Run, silence: Duration) -> Fault {
    if run.is_probably_stuck() {
        return stuck(run);
    }
    let timeout = run.config().timeout;
    let start = format!(
        "the test timed out after {}",
        humantime::format_duration(timeout)
    );
    let mut fault = Awaited::of(run).into_fault(Blame::Timeout, &start);
    if silence > timeout / 2 {
        for name in waiting_elsewhere(run) {
            fault = fault.advise(format!(
                "`{name}` has long sent nothing: it waits for something outside the database."
            ));
        }
    }
    if run.phase() != Phase::Body && !actors_with_tasks(run).is_empty() {
        fault = fault.advise(BACKGROUND);
    }
    fault.advise("If it is only slow, raise `timeout`, or set RACE_TIMEOUT for every test.")
}

fn stuck(run: &Run) -> Fault {
    let mut fault = Awaited::of(run).into_fault(Blame::Expectation, "the test is stuck");
    for name in waiting_elsewhere(run) {
        fault = fault.advise(format!(
            "`{name}` waits outside the database, as for a connection, a channel or a mutex."
        ));
    }
    if run.phase() != Phase::Body {
        fault = fault.advise(BACKGROUND);
    }
    fault.advise("Everybody is waiting, and nothing is left that could move anyone on.")
}
