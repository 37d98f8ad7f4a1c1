//! What an exploration has covered, in words.

use std::collections::BTreeSet;

use super::verdict::Summary;
use crate::core::Doubt;
use crate::report::{Fault, count};

#[derive(Default)]
pub(super) struct Coverage {
    pub runs: u64,
    /// The most preemptions up to which every order was covered, if deeper orders remain.
    pub bound: Option<u32>,
    pub has_cut_polling: bool,
    pub doubts: BTreeSet<Doubt>,
}

fn reason(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::ServerChoice => "the server chose which waiter went on, and a run left its schedule",
        Doubt::OtherProcess => {
            "an actor on another thread or in another process was waited for by a timer"
        }
        Doubt::OutsideWork => {
            "the others went on without an actor that was still waiting for something outside"
        }
        Doubt::RestlessTask => "the others went on without a task that kept on yielding",
        Doubt::LateSpawn => "the body spawned a task after a wait in real time",
        Doubt::SleepBesideStatement => {
            "a sleep could not be skipped without firing a timeout of the same actor"
        }
        Doubt::ChangingLoop => "a loop was cut short although its replies kept on changing",
        Doubt::Unrepeatable => "the code did not do the same each time in the same order",
        Doubt::UnansweredStub => "a task was cancelled while it waited for a stub's answer",
    }
}

fn remedy(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::ServerChoice => "Use fewer actors.",
        Doubt::OtherProcess => "Run the actor's code in `spawn`, with an async driver.",
        Doubt::OutsideWork => {
            "Make that call return, put a `Stub` in its place, or raise `timeout`."
        }
        Doubt::RestlessTask => "Have that task wait for a channel, a timer or a gate.",
        Doubt::LateSpawn => "Spawn every task first, or wait with `until`, a gate or a pause.",
        Doubt::SleepBesideStatement => {
            "Give the work that sleeps a task of its own, with `spawn` or `background`."
        }
        Doubt::ChangingLoop => {
            "Leave values such as now() out of the result of the statement that polls."
        }
        Doubt::Unrepeatable => REPEAT,
        Doubt::UnansweredStub => "Answer the call, or use `answer_with`.",
    }
}

const REPEAT: &str = "Take out what differs from run to run, such as an unseeded random number, \
     the order of a HashMap or a cache in a static. Or use `stress`.";

pub(super) fn unrepeatable() -> Fault {
    Fault::misuse(
        format!(
            "the exploration cannot cover its orders: {}",
            reason(Doubt::Unrepeatable)
        ),
        REPEAT,
    )
}

pub(super) const STRAYS: &str = "The statements of `(no actor)` were not scheduled. They came \
    through `race.url()`, or from a task or thread that the body started. Give that code an actor: \
    run it in `race.spawn`, or connect it with `actor.url()` or `actor.pool()`.";

pub(super) fn strays() -> Fault {
    let what = "the exploration cannot order the statements or calls of no actor, which ran beside \
                the actors' own";
    Fault::misuse(what, STRAYS)
}

impl Coverage {
    /// The failure of `explore(all)`, if there is a doubt that the test can do something about.
    pub fn why_not_all(&self) -> Option<Fault> {
        let doubt = *self
            .doubts
            .iter()
            .find(|doubt| **doubt != Doubt::ServerChoice)?;
        let fault = Fault::misuse(
            format!("`explore(all)` cannot cover every order: {}", reason(doubt)),
            remedy(doubt),
        );
        Some(fault.advise("To pass with what can be covered, use `explore` without `all`."))
    }

    pub fn summary(&self) -> Summary {
        let runs = count(self.runs, "run");
        let is_exhaustive = self.bound.is_none() && self.doubts.is_empty();
        let mut lines = vec![match self.bound {
            None if is_exhaustive => {
                format!("Explored every order of the actors' statements, in {runs}.")
            }
            None => format!("Explored every order that was found, in {runs}."),
            Some(bound) => format!(
                "Explored every order with up to {}, in {runs}. Not exhaustive: deeper orders \
                 remain.",
                count(bound.into(), "preemption")
            ),
        }];
        let reasons: Vec<_> = self.doubts.iter().map(|doubt| reason(*doubt)).collect();
        lines.extend(
            reasons
                .iter()
                .map(|reason| format!("Not exhaustive: {reason}.")),
        );
        if self.has_cut_polling {
            lines.push("A polling loop was cut short: only its first round was ordered.".into());
        }
        lines.push(
            "Whole statements were ordered, so a race inside one statement or stored function is \
             out of sight: use `stress` for that. Actors are assumed to share no hidden memory, \
             and not to depend on the order of now()."
                .into(),
        );
        let shortfall = (!reasons.is_empty())
            .then(|| format!("passed, but may have missed orders: {}", reasons.join("; ")));
        Summary {
            runs: 0,
            is_exhaustive,
            lines,
            shortfall,
        }
    }
}
