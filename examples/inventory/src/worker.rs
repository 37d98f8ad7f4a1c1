//! Shipping what was sold.

use std::convert::Infallible;
use std::time::Duration;

use sqlx::PgPool;

use crate::lease::{self, Lease};
use crate::{Booking, Carrier};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Ships orders as the worker called `name`, until the database fails.
pub async fn work(db: &PgPool, carrier: &impl Carrier, name: &str) -> sqlx::Result<Infallible> {
    loop {
        if ship_next(db, carrier, name).await?.is_none() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Ships the oldest order that no other worker has, and returns its id. Returns `None` if there is
/// none, or if another worker took it over meanwhile.
///
/// The carrier can be slow, so the claim is a lease and no transaction is open during the call.
pub async fn ship_next(
    db: &PgPool,
    carrier: &impl Carrier,
    worker: &str,
) -> sqlx::Result<Option<i64>> {
    let Some(lease @ Lease { order, token }) = lease::claim(db).await? else {
        return Ok(None);
    };
    let label = carrier.book(Booking { order, token }).await;

    let mut tx = db.begin().await?;
    if !lease::finish(&mut tx, lease).await? {
        return Ok(None);
    }
    sqlx::query("INSERT INTO shipments (order_id, worker, label) VALUES ($1, $2, $3)")
        .bind(order)
        .bind(worker)
        .bind(label)
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(Some(order))
}
