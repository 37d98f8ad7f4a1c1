//! Telling which of an actor's tasks has sent something through its URL.
//!
//! Runtimes are turned one at a time, so what reaches the proxy during a turn was written in it. A
//! driver's own task may do the writing, which is the polled task's doing unless another runtime
//! had woken it.

use super::runtime::Runtime;
use crate::core::Event;
use crate::hub::Hub;
use crate::proxy::Proxy;

/// Gives the runtime one turn. Says whether any task was polled.
pub(super) fn turn(runtime: &mut Runtime, hub: &Hub, proxy: &Proxy) -> bool {
    let actor = runtime.actor;
    if !hub.run().actors().get(actor).has_tasks_on_url() {
        return runtime.turn();
    }
    let only_task = match &runtime.tasks[..] {
        [task] if !runtime.has_work_from_elsewhere() => Some(task.id),
        _ => None,
    };
    let before = proxy.clients().with_unread_input(actor);
    let has_polled = runtime.turn();
    let after = proxy.clients().with_unread_input(actor);
    for conn in after.into_iter().filter(|conn| !before.contains(conn)) {
        let task = only_task.filter(|_| has_polled);
        hub.handle(Event::Written { conn, task });
    }
    has_polled
}
