//! Joining a plan.

use sqlx::MySqlPool;

/// The reply to "I'm in".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The user is a member of the plan.
    In,
    /// The user has no account.
    Refused,
}

/// Adds the user to the plan. Saying it twice is the same as once.
pub async fn say_in(db: &MySqlPool, plan: i64, user: i64) -> sqlx::Result<Answer> {
    let mut tx = db.begin().await?;
    // The lock keeps an erasure out until the new row is there for it to delete.
    let account =
        sqlx::query("SELECT id FROM users WHERE id = ? AND deleted_at IS NULL LOCK IN SHARE MODE")
            .bind(user);
    if account.fetch_optional(&mut *tx).await?.is_none() {
        return Ok(Answer::Refused);
    }
    sqlx::query(
        "INSERT INTO plan_members (plan_id, user_id) VALUES (?, ?) ON DUPLICATE KEY \
         UPDATE user_id = user_id",
    )
    .bind(plan)
    .bind(user)
    .execute(&mut *tx)
    .await?;
    tx.commit().await?;
    Ok(Answer::In)
}
