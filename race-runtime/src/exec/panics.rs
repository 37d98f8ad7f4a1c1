//! Noting where the user's code has panicked.

use std::any::Any;
use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::Cell;
use std::panic::{self, PanicHookInfo};
use std::sync::{Arc, Once};

use crate::harness::lock;
use crate::hub::Current;
use crate::ids::ActorId;
use crate::report::{Blame, Fault};

const NO_MESSAGE: &str = "(no message)";

thread_local! {
    /// The latest panic of a task on this thread. It counts only if nothing in the task catches it.
    static LATEST: Cell<Option<Fault>> = const { Cell::new(None) };
}

/// The report tells of a task's or a helper's panic, so the usual message is left out for those.
pub(super) fn listen() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let current = Current::get()
                .filter(|current| current.task.is_some() || current.tag.actor != ActorId::NOBODY);
            if current.is_none() || crate::settings::is_tracing() {
                usual(info);
            }
            match current {
                Some(Current { task: Some(_), .. }) => LATEST.set(Some(describe(info))),
                Some(Current { tag, .. }) if !tag.is_shut_out() => {
                    lock(&tag.helper_panic).get_or_insert(describe(info));
                }
                _ => {}
            }
        }));
    });
}

fn describe(info: &PanicHookInfo) -> Fault {
    let mut fault = Fault::new(Blame::User, info.payload_as_str().unwrap_or(NO_MESSAGE));
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        fault.backtrace = Some(Arc::new(backtrace));
    }
    match info.location() {
        Some(place) => fault.at(place),
        None => fault,
    }
}

/// The failure of a task that has just unwound. `who` is the subject of its sentence.
pub(super) fn of_task(who: &str, payload: &dyn Any) -> Fault {
    let message = payload
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(payload.downcast_ref::<&str>().copied());
    let what = format!("{who} panicked: {}", message.unwrap_or(NO_MESSAGE));
    match LATEST.take() {
        Some(noted) => Fault { what, ..noted },
        None => Fault::new(Blame::User, what),
    }
}

pub(super) fn of_helper(actor: &str, noted: Fault) -> Fault {
    let what = format!("a task that `{actor}` spawned panicked: {}", noted.what);
    Fault { what, ..noted }
        .advise("If the application is meant to survive that, call `allow_panics` on the actor.")
}
