//! A worker's claim on a job. The database's clock times it, because the workers' may disagree.

use std::time::Duration;

use sqlx::{PgConnection, PgPool};

/// How long a worker has a job to itself.
pub const LEASE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub order: i64,
    pub token: i64,
}

/// Leases the oldest job that is neither done nor leased.
pub(crate) async fn claim(db: &PgPool) -> sqlx::Result<Option<Lease>> {
    let claimed = sqlx::query_as(
        "UPDATE jobs SET lease_end = now() + $1, token = token + 1
          WHERE order_id = (
                SELECT order_id FROM jobs
                 WHERE done_at IS NULL AND (lease_end IS NULL OR lease_end < now())
                 ORDER BY order_id LIMIT 1 FOR UPDATE SKIP LOCKED)
          RETURNING order_id, token",
    )
    .bind(LEASE)
    .fetch_optional(db)
    .await?;
    Ok(claimed.map(|(order, token)| Lease { order, token }))
}

/// Marks the job as done, unless it has been claimed again, and says whether it did.
///
/// A lease that has run out is still good while nobody else has taken the job.
pub(crate) async fn finish(db: &mut PgConnection, lease: Lease) -> sqlx::Result<bool> {
    let finish = sqlx::query("UPDATE jobs SET done_at = now() WHERE order_id = $1 AND token = $2")
        .bind(lease.order)
        .bind(lease.token);
    Ok(finish.execute(db).await?.rows_affected() == 1)
}
