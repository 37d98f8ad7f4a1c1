//! Operations that are each raced against each.

use std::collections::BTreeSet;
use std::fmt::{self, Debug};
use std::panic::Location;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use sqlx::Pool;

use super::{Actor, Connect, Race, Task};
use crate::core::{Operations, Place};
use crate::engine::{DefaultEngine, Engine};
use crate::ids::Pair;
use crate::report::{Fault, names};

const MAX_OPERATIONS: usize = 100;

/// Spawns an operation, and gives what waits for its end.
type Start<DB> = Box<dyn Fn(&Actor<DB>) -> LocalBoxFuture<'static, ()>>;

/// A list of operations. Awaiting it runs two of them at once, and the test is explored once for
/// each pair, each operation with itself too.
///
/// ```test_harness
/// use race_runtime::prelude::*;
/// use sqlx::Executor;
///
/// #[race_test(schema = "CREATE TABLE stock AS SELECT 5 AS n", linearizable)]
/// async fn no_two_operations_race(race: Race) {
///     race.pairs()
///         .with("sell", async |db| db.execute("UPDATE stock SET n = n - 1").await)
///         .with("restock", async |db| db.execute("UPDATE stock SET n = 9").await)
///         .await;
/// }
/// ```
#[must_use = "no operation runs until this is awaited"]
pub struct Pairs<DB: Engine = DefaultEngine> {
    race: Race<DB>,
    operations: Vec<(String, Start<DB>)>,
    allowed: Vec<[String; 2]>,
    place: Place,
}

impl<DB: Engine> Pairs<DB> {
    #[track_caller]
    pub(super) fn new(race: &Race<DB>) -> Self {
        Self {
            race: race.clone(),
            operations: Vec::new(),
            allowed: Vec::new(),
            place: Location::caller(),
        }
    }

    /// Adds an operation. It runs as the task of an actor called `name`, with that actor's pool.
    pub fn with<T: Debug + 'static>(
        self,
        name: &str,
        work: impl AsyncFn(Pool<DB>) -> T + 'static,
    ) -> Self {
        let work = Rc::new(work);
        self.add(name, move |actor| {
            let work = work.clone();
            actor.spawn(async move |db| work(db).await)
        })
    }

    /// As [`with`](Self::with), with a connection or a pool of any driver.
    pub fn with_connection<C: Connect, T: Debug + 'static>(
        self,
        name: &str,
        work: impl AsyncFn(C) -> T + 'static,
    ) -> Self {
        let work = Rc::new(work);
        self.add(name, move |actor| {
            let work = work.clone();
            actor.spawn_with(async move |db| work(db).await)
        })
    }

    fn add<T: 'static>(
        mut self,
        name: &str,
        spawn: impl Fn(&Actor<DB>) -> Task<T> + 'static,
    ) -> Self {
        let start = move |actor: &Actor<DB>| spawn(actor).map(drop).boxed_local();
        self.operations.push((name.into(), Box::new(start)));
        self
    }

    /// Lets these two operations race. The test fails if they no longer do.
    pub fn allow(mut self, a: &str, b: &str) -> Self {
        self.allowed.push([a.into(), b.into()]);
        self
    }

    fn pair(&self) -> Result<Pair, Fault> {
        let names = self.operations.iter().map(|(name, _)| name.clone());
        let operations = operations(names.collect(), &self.allowed, self.place)?;
        let context = &self.race.context;
        let mut run = context.hub.run();
        if !run.has_explorer() {
            return Err(Fault::misuse(
                "`pairs` needs an exploration",
                "Add `linearizable` or `explore` to the test.",
            ));
        }
        if !run.change(|run| run.note_operations(operations)) {
            return Err(Fault::misuse(
                "`pairs` is awaited twice",
                "Give each list of operations a test of its own.",
            ));
        }
        if context.pair.1 >= self.operations.len() {
            return Err(Fault::misuse(
                "the list of operations has changed",
                "List the same operations in each run, and do not replay a token from before the change.",
            ));
        }
        Ok(context.pair)
    }
}

fn operations(
    all: Vec<String>,
    allowed: &[[String; 2]],
    place: Place,
) -> Result<Operations, Fault> {
    if !(1..=MAX_OPERATIONS).contains(&all.len()) {
        let what = format!("`pairs` has {} operations", all.len());
        return Err(Fault::misuse(
            what,
            format!("Add from 1 to {MAX_OPERATIONS}, each by `with`."),
        ));
    }
    let mut seen = BTreeSet::new();
    if let Some(name) = all.iter().find(|name| !seen.insert(*name)) {
        let what = format!("`pairs` has two operations named `{name}`");
        return Err(Fault::misuse(
            what,
            "Give each a name of its own. Each is also raced against itself.",
        ));
    }
    let find = |name: &String| {
        all.iter().position(|own| own == name).ok_or_else(|| {
            let known = names(all.iter().map(String::as_str));
            Fault::misuse(
                format!("`allow` names `{name}`, which is no operation"),
                format!("The operations are {known}."),
            )
        })
    };
    let mut pairs = BTreeSet::new();
    for [a, b] in allowed {
        let (a, b) = (find(a)?, find(b)?);
        pairs.insert(Pair(a.min(b), a.max(b)));
    }
    Ok(Operations {
        names: all,
        allowed: pairs,
        place,
    })
}

impl<DB: Engine> IntoFuture for Pairs<DB> {
    type Output = ();
    type IntoFuture = LocalBoxFuture<'static, ()>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let hub = &self.race.context.hub;
            let Pair(a, b) = self
                .pair()
                .unwrap_or_else(|fault| hub.abort(fault.at(self.place)));
            let (first, start_first) = &self.operations[a];
            let (second, start_second) = &self.operations[b];
            let second = if a == b {
                format!("other {second}")
            } else {
                second.clone()
            };
            let tasks = [
                start_first(&self.race.actor(first)),
                start_second(&self.race.actor(&second)),
            ];
            for task in tasks {
                task.await;
            }
        })
    }
}

impl<DB: Engine> Debug for Pairs<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.operations.iter().map(|(name, _)| name))
            .finish()
    }
}
