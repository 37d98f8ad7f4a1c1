//! Why a pause was not reached.

use super::party::error_of;
use crate::core::{Run, Who};
use crate::ids::PauseId;
use crate::report::{Fault, count, shorten};
use crate::timeline::Action;

/// The most of an actor's statements that are listed.
const MAX_LISTED: usize = 40;

/// `why` is the start of the sentence.
pub(crate) fn unreached(run: &Run, id: PauseId, why: &str) -> Fault {
    let pause = run.pauses().get(id);
    Fault::expectation(format!("{why} without reaching the pause {}", pause.stop()))
        .caused_by(error_of(run, &Who::Actor(pause.actor())))
        .advise(statements_instead(run, id))
        .at(pause.place())
}

pub(super) fn statements_instead(run: &Run, id: PauseId) -> String {
    let pause = run.pauses().get(id);
    let mut sent = Vec::new();
    for event in run
        .timeline()
        .events()
        .filter(|event| event.column.actor == pause.actor())
    {
        if let Action::Statement { sql, .. } = &event.action {
            let line = format!("\n    {}", shorten(sql, 114));
            if !sent.contains(&line) && sent.len() < MAX_LISTED {
                sent.push(line);
            }
        }
    }
    let name = run.actors().get(pause.actor()).name();
    let list = sent.concat();
    match pause.matched() {
        _ if sent.is_empty() => {
            format!("`{name}` sent no statement. Its code must use the actor's own pool or URL.")
        }
        matched if matched >= pause.stop().nth => {
            format!("`{name}` did send that statement, but has had no answer to it.")
        }
        0 => format!(
            "A pause matches whole SQL tokens, and is set before the statement is sent. `{name}` \
             sent:{list}"
        ),
        matched => format!(
            "Only {} matched. `{name}` sent:{list}",
            count(matched as u64, "statement")
        ),
    }
}
