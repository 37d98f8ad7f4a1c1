//! What an exploration has covered, in words.

use std::collections::BTreeSet;

use super::verdict::Summary;
use crate::core::{Allowed, Doubt, Reached};
use crate::injection::Injected;
use crate::report::{Blame, Fault, count};
use crate::run::Record;

#[derive(Default)]
pub(super) struct Coverage {
    pub runs: u64,
    /// The most preemptions up to which every order was covered, if deeper orders remain.
    pub bound: Option<u32>,
    pub doubts: BTreeSet<Doubt>,
    has_cut_polling: bool,
    has_deadlocked: bool,
    missed_points: BTreeSet<String>,
    allowed: Allowed,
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
    /// Takes in a run that has passed.
    pub fn add(&mut self, record: &Record) {
        let findings = &record.findings;
        self.has_cut_polling |= record.trace.has_cut_polling;
        self.has_deadlocked |= findings.has_deadlocked;
        self.doubts.extend(&findings.doubts);
        self.missed_points
            .extend(findings.missed_points.iter().cloned());
        for (key, (reached, place)) in &findings.allowed {
            let (most, _) = self.allowed.entry(key.clone()).or_insert((*reached, place));
            *most = (*reached).max(*most);
        }
    }

    /// The failure of a test that has asked for a fault which could be injected nowhere.
    pub fn fault_with_no_point(&self) -> Option<Fault> {
        let mut allowed = self.allowed.iter();
        let ((actor, kind), (_, place)) =
            allowed.find(|(_, (reached, _))| *reached == Reached::Nothing)?;
        let needed = match kind {
            Injected::Cancel | Injected::Crash => "a statement or a stub call while the task runs",
            Injected::Disconnect => "a statement",
            Injected::Abort => "a statement inside a transaction",
        };
        let what = format!("`{actor}` could never be {}", kind.participle());
        let advice = format!("`{}` needs {needed}, and there was none.", kind.method());
        Some(Fault::new(Blame::Coverage, what).advise(advice).at(place))
    }

    fn faults(&self) -> String {
        let was_tried = |kind: &Injected| {
            let mut allowed = self.allowed.iter();
            allowed.any(|((_, own), (reached, _))| own == kind && *reached == Reached::Injection)
        };
        let (tried, untried): (Vec<_>, _) = Injected::ALL.into_iter().partition(was_tried);
        let line = |label: &str, kinds: Vec<Injected>| {
            let words: Vec<_> = kinds.into_iter().map(Injected::participle).collect();
            (!words.is_empty()).then(|| format!("Faults {label}: {}.", words.join(", ")))
        };
        let lines = [line("tried", tried), line("not tried", untried)];
        Vec::from_iter(lines.into_iter().flatten()).join(" ")
    }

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
        let doubts = self.doubts.iter().map(|doubt| reason(*doubt));
        let reasons: Vec<_> = doubts
            .chain(self.missed_points.iter().map(String::as_str))
            .collect();
        let is_exhaustive = self.bound.is_none() && reasons.is_empty();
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
        lines.extend(
            reasons
                .iter()
                .map(|reason| format!("Not exhaustive: {reason}.")),
        );
        if self.has_cut_polling {
            lines.push("A polling loop was cut short: only its first round was ordered.".into());
        }
        lines.push(self.faults());
        lines.push(
            "Out of sight: a commit between two reads of one stored function, and a race through \
             shared memory or now() that needs more than one preemption."
                .into(),
        );
        let mut warnings = BTreeSet::new();
        if !reasons.is_empty() {
            warnings.insert(format!(
                "passed, but may have missed orders: {}",
                reasons.join("; ")
            ));
        }
        if self.has_deadlocked {
            warnings.insert("passed, but in some order a statement deadlocked".into());
        }
        Summary {
            runs: 0,
            is_exhaustive,
            lines,
            warnings,
        }
    }
}
