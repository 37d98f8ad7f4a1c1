//! The statement with which a pool tells the tap whose task has taken a connection. The server never sees it.

use crate::stage::{Owner, State};

const START: &str = "/* race-test owner ";

pub(crate) fn write(owner: Owner) -> String {
    format!("{START}{} {} {} */ SELECT 1", owner.actor, owner.quiet, owner.task.map_or(-1, |task| task as i64))
}

pub(super) fn read(sql: &str, state: &State) -> Option<Owner> {
    let mut fields = sql.strip_prefix(START)?.split(' ');
    let actor = fields.next()?.parse().ok().filter(|actor| *actor < state.actors.len())?;
    Some(Owner { actor, quiet: fields.next()?.parse().ok()?, task: fields.next()?.parse().ok() })
}
