//! A pool's misuse, in words.

use super::name_of;
use crate::core::{Leak, Left, Run, Who};
use crate::ids::TaskId;
use crate::report::{Fault, shorten};

pub(super) fn of_deadlock(run: &Run, holders: &[TaskId]) -> Fault {
    let name = name_of(run, &Who::Task(holders[0]));
    Fault::expectation(format!(
        "the test is stuck: {name} waits for a second connection of a pool whose connections are \
         all held by tasks that do the same"
    ))
    .advise(
        "With enough requests at once, a pool of any size ends like this. Use the transaction or \
         the connection that the task already has.",
    )
}

pub(super) fn of_leak(run: &Run, leak: &Leak) -> Fault {
    let name = name_of(run, &Who::Actor(leak.actor));
    let sql = shorten(&leak.sql, 80);
    let what = match leak.left {
        Left::Transaction | Left::DriversTransaction => "an open transaction",
        Left::SessionLock => "a session lock",
    };
    let advice = match leak.left {
        Left::Transaction => format!(
            "Whoever takes that connection next runs inside it. Its last statement was: {sql}\n\
             Begin transactions with `begin()`, whose result rolls back when it is dropped."
        ),
        Left::DriversTransaction => format!(
            "The task was dropped after it had sent `{sql}`, and before it had the answer. If \
             `begin()` sent it, this leak is the driver's, and it happens in production too.\n\
             Begin where nothing is cancelled: `tokio::spawn(async move {{ pool.begin().await }})`. \
             If that code is not yours, give the task a pool that you make from `actor.url()`, \
             which is not checked."
        ),
        Left::SessionLock => format!(
            "The unlock may land on another connection, and whoever takes this one has the lock. \
             It was taken by: {sql}\n\
             Use a lock that ends with a transaction, or keep one connection from `acquire()` \
             until the unlock, with `close_on_drop()`."
        ),
    };
    Fault::expectation(format!(
        "{name} gave a connection back to its pool with {what}"
    ))
    .advise(advice)
}
