//! Shipping what was sold.

use std::convert::Infallible;
use std::time::Duration;

use sqlx::PgPool;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Ships orders as the worker called `name`, until the database fails.
pub async fn work(db: &PgPool, name: &str) -> sqlx::Result<Infallible> {
    loop {
        if ship_next(db, name).await?.is_none() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Ships the oldest order that no other worker has, and returns its id.
///
/// The claim is the row lock, so a worker that dies gives its job back at once.
pub async fn ship_next(db: &PgPool, worker: &str) -> sqlx::Result<Option<i64>> {
    let mut tx = db.begin().await?;
    let claim = "SELECT order_id FROM jobs WHERE done_at IS NULL ORDER BY order_id LIMIT 1 FOR \
         UPDATE SKIP LOCKED";
    let Some(order) = sqlx::query_scalar(claim).fetch_optional(&mut *tx).await? else {
        return Ok(None);
    };
    sqlx::query("INSERT INTO shipments (order_id, worker) VALUES ($1, $2)")
        .bind(order)
        .bind(worker)
        .execute(&mut *tx)
        .await?;
    sqlx::query("UPDATE jobs SET done_at = now() WHERE order_id = $1")
        .bind(order)
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(Some(order))
}
