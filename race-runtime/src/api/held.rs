//! A transaction that the test plays by hand.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::{Execute, Transaction};

use super::actor::gone;
use super::{Context, pools};
use crate::core::{Event, Phase, Place};
use crate::engine::{DefaultEngine, Engine};
use crate::hub::defer_drop;
use crate::ids::ActorId;
use crate::report::{Blame, Fault};

/// An open transaction that holds its locks until the test lets it go.
///
/// It dereferences to a [`sqlx::Transaction`], so the application's own functions can take it.
/// Ending it also releases its session's locks. Dropping it rolls it back.
#[must_use = "dropping it releases its locks"]
pub struct Held<DB: Engine = DefaultEngine> {
    /// `None` only while it is being ended.
    transaction: Option<Transaction<'static, DB>>,
    context: Arc<Context>,
    pub(super) actor: ActorId,
}

impl<DB: Engine> Held<DB> {
    pub(super) async fn begin(context: Arc<Context>, actor: ActorId, place: Place) -> Self {
        let pool = pools::timeless::<DB>(1)
            .connect_lazy_with(pools::connect_options::<DB>(&context, actor));
        match pool.begin().await {
            Ok(transaction) => Self {
                transaction: Some(transaction),
                context,
                actor,
            },
            Err(error) => refuse(&context, actor, &error, place),
        }
    }

    pub(super) async fn lock<'q>(mut self, query: impl Execute<'q, DB> + 'q, place: Place) -> Self {
        match self.execute(query).await {
            Ok(_) => check_lock(&self.context, self.actor, place),
            Err(error) => refuse(&self.context, self.actor, &error, place),
        }
        self
    }

    /// Runs another statement in the transaction.
    pub async fn execute<'q>(
        &mut self,
        query: impl Execute<'q, DB> + 'q,
    ) -> sqlx::Result<DB::QueryResult> {
        DB::execute(self, query).await
    }

    /// Commits. The locks are gone when this returns.
    pub async fn commit(self) -> sqlx::Result<()> {
        self.end(Transaction::commit).await
    }

    /// Rolls back. The locks are gone when this returns.
    pub async fn rollback(self) -> sqlx::Result<()> {
        self.end(Transaction::rollback).await
    }

    async fn end<F: Future>(self, how: impl FnOnce(Transaction<'static, DB>) -> F) -> F::Output {
        let hub = self.context.hub.clone();
        let actor = self.actor;
        let result = how(self.into_inner()).await;
        hub.handle(Event::Released { actor });
        gone(&hub, actor).await;
        result
    }

    /// The transaction itself. Its statements still belong to this holder.
    pub fn into_inner(mut self) -> Transaction<'static, DB> {
        self.transaction.take().expect("the transaction is open")
    }
}

fn refuse(context: &Context, actor: ActorId, error: &sqlx::Error, place: Place) -> ! {
    let name = context.name_of(actor);
    let fault = Fault::misuse(
        format!("`{name}` could not take its lock: {error}"),
        "Correct the statement that it holds.",
    );
    context.hub.abort(fault.at(place))
}

fn check_lock(context: &Context, actor: ActorId, place: Place) {
    let database = context.proxy.database();
    let name = context.name_of(actor);
    let run = context.hub.run();
    let conn = run
        .connections()
        .all()
        .find(|conn| conn.home() == actor)
        .filter(|_| run.phase() == Phase::Body);
    let Some((conn, id)) = conn.and_then(|conn| Some((conn, conn.server_id()?))) else {
        return;
    };
    let sql = conn.sql().clone();
    let reply = conn.last_reply().clone();
    drop(run);
    let took = database
        .dialect()
        .took_lock(&mut database.own(), id, &sql, &reply);
    let fault = match took {
        Ok(true) => return,
        Ok(false) => Fault::new(Blame::Expectation, format!("`{name}` took no lock")).advise(
            "Its statement matched no row, or a try-lock said no. Check that the fixtures have \
             the row. To open a transaction without a lock, use `race.begin`.",
        ),
        Err(error) => error.into(),
    };
    context.hub.abort(fault.at(place))
}

impl<DB: Engine> Deref for Held<DB> {
    type Target = Transaction<'static, DB>;

    fn deref(&self) -> &Self::Target {
        self.transaction.as_ref().expect("the transaction is open")
    }
}

impl<DB: Engine> DerefMut for Held<DB> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.transaction.as_mut().expect("the transaction is open")
    }
}

impl<DB: Engine> Drop for Held<DB> {
    fn drop(&mut self) {
        defer_drop(self.transaction.take());
    }
}

impl<DB: Engine> fmt::Debug for Held<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Held")
            .field(&self.context.name_of(self.actor))
            .finish()
    }
}
