//! The statement with which a pool tells the proxy who has taken a connection. The server never
//! sees it.

use crate::core::{Owner, Run, Usage};
use crate::ids::{ActorId, RuntimeId, TaskId};

const START: &str = "/* race-test owner ";
const USAGES: [Usage; 3] = [Usage::Unknown, Usage::Taken, Usage::Checking];

pub(crate) fn write(owner: Owner) -> String {
    let number = |index: Option<usize>| index.map_or("-".into(), |index| index.to_string());
    let actor = owner.actor.index();
    let usage = number(USAGES.iter().position(|usage| *usage == owner.usage));
    let task = number(owner.task.map(TaskId::index));
    let opener = number(owner.opener.map(RuntimeId::index));
    format!("{START}{actor} {usage} {task} {opener} */ SELECT 1")
}

/// Any client can send this text, so an id that the run does not have makes it an ordinary
/// statement.
pub(super) fn read(sql: &str, run: &Run) -> Option<Owner> {
    let mut numbers = sql
        .strip_prefix(START)?
        .split(' ')
        .map(|field| field.parse::<usize>().ok());
    let actor = ActorId::new(numbers.next()??);
    let usage = *USAGES.get(numbers.next()??)?;
    let task = numbers.next()?.map(TaskId::new);
    let opener = numbers.next()?.map(RuntimeId::new);
    run.actors().has(actor, task).then_some(Owner {
        actor,
        task,
        usage,
        opener,
    })
}
