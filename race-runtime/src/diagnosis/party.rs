//! Whom an expectation is about, and what has become of them, in words.

use crate::core::{Halted, Observed, Run, Stopped, Who};
use crate::report::{Fault, names};
use crate::sql;
use crate::timeline::{Action, End};

/// Looks a name up, and checks that a connection is this test's.
pub(crate) fn resolve(run: &Run, who: &mut Who) -> Result<(), Fault> {
    match who {
        Who::Name(name) => {
            *who = Who::Actor(
                run.actors()
                    .named(name)
                    .ok_or_else(|| unknown_actor(run, name))?,
            )
        }
        Who::Connection(id) if run.connections().with_server_id(*id).is_none() => {
            return Err(Fault::expectation(format!(
                "connection {id} is not an open connection of \
                 this test"
            ))
            .advise(
                "Take the id from the server, on a connection made through the test's \
                     pools or URLs.",
            ));
        }
        _ => {}
    }
    Ok(())
}

fn unknown_actor(run: &Run, name: &str) -> Fault {
    let known = names(run.actors().iter().map(|(_, actor)| actor.name()));
    let known = if known.is_empty() {
        "There is none yet".into()
    } else {
        format!("So far there are {known}")
    };
    Fault::misuse(
        format!("there is no actor named `{name}`"),
        format!("{known}. Spawn or hold it first."),
    )
}

pub(crate) fn name_of(run: &Run, who: &Who) -> String {
    match (who, run.actor_of(who)) {
        (Who::Connection(id), _) => format!("connection {id}"),
        (Who::Name(name), _) => format!("`{name}`"),
        (_, Some(actor)) => format!("`{}`", run.actors().get(actor).name()),
        _ => "anyone".into(),
    }
}

/// The party's own result, which is most often why it did not get further.
pub(crate) fn last_words(run: &Run, who: &Who) -> String {
    match run.ended(who) {
        Some(end) => format!("{} {end}", name_of(run, who)),
        None => "Nothing in the test is left that could move it on.".into(),
    }
}

/// The error that the party finished with, if it did.
pub(crate) fn error_of(run: &Run, who: &Who) -> Option<String> {
    let error = run.ended(who)?.error()?;
    Some(format!("{} finished: {error}", name_of(run, who)))
}

/// Why the party will do nothing more, as the start of a sentence, if that is certain.
pub(crate) fn hopeless(run: &Run, who: &Who, observed: &Observed) -> Option<String> {
    let halted = run.halted(who, observed)?;
    if *who == Who::Anyone {
        return run
            .actors()
            .tasks()
            .next()
            .map(|_| "everybody finished or stopped".into());
    }
    let what = match halted {
        Halted::Ended(End::Finished(_)) => "finished".into(),
        Halted::Ended(_) => "was cancelled".into(),
        Halted::Stopped(Stopped::Pause(stop)) => format!("stopped at the pause {stop}"),
        Halted::Stopped(Stopped::Gate(gate)) => format!("stopped at gate `{gate}`"),
        Halted::Stopped(Stopped::Stub(stub)) => format!("stopped at its call of `{stub}`"),
        Halted::Blocked(blocked) => {
            format!(
                "is stuck on {}",
                run.actors()
                    .cast()
                    .lock_wait(&blocked.to_lock_wait(run.connections()))
            )
        }
        Halted::Elsewhere => "came to a stop".into(),
    };
    Some(format!("{} {what}", name_of(run, who)))
}

/// What the party has sent that goes on without a lock that is taken, if anything.
pub(crate) fn way_past_locks(run: &Run, who: &Who) -> Option<&'static str> {
    let actor = run.actor_of(who)?;
    let mut own = run
        .timeline()
        .events()
        .filter(|event| event.column.actor == actor);
    own.find_map(|event| {
        let Action::Statement { sql, .. } = &event.action else {
            return None;
        };
        let tokens = run.config().syntax.tokens(sql);
        (0..tokens.len()).find_map(|at| match tokens[at] {
            _ if sql::reads(&tokens, at, &["SKIP", "LOCKED"]) => Some("SKIP LOCKED"),
            token if token.is("NOWAIT") => Some("NOWAIT"),
            token if token.text.to_lowercase().starts_with("pg_try_advisory_") => {
                Some("a try-lock")
            }
            _ => None,
        })
    })
}
