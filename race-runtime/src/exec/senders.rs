//! Telling which of an actor's tasks has sent something through its URL.
//!
//! Runtimes are turned one at a time, so what reaches the proxy during a turn was written in it. A
//! driver's own task may do the writing, which is the polled task's doing unless another runtime
//! had woken it.

use super::runtime::Runtime;
use crate::core::{Connection, Event, Origin};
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
    let is_own = |conn: &Connection| conn.home() == actor && conn.origin() == Origin::Url;
    let before = proxy.clients().with_unread_input(is_own);
    let has_polled = runtime.turn();
    let after = proxy.clients().with_unread_input(is_own);
    for conn in after.into_iter().filter(|conn| !before.contains(conn)) {
        let task = only_task.filter(|_| has_polled);
        hub.handle(Event::Written { conn, task });
    }
    has_polled
}
