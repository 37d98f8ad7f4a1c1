//! Deleting an account.

use sqlx::MySqlPool;

/// Forgets the user's details, and takes them out of every plan.
pub async fn erase(db: &MySqlPool, user: i64) -> sqlx::Result<()> {
    let mut tx = db.begin().await?;
    // The user's row goes first: once it is locked, no membership can be added.
    sqlx::query("UPDATE users SET phone = NULL, deleted_at = NOW(3) WHERE id = ?")
        .bind(user)
        .execute(&mut *tx)
        .await?;
    sqlx::query("DELETE FROM plan_members WHERE user_id = ?")
        .bind(user)
        .execute(&mut *tx)
        .await?;
    tx.commit().await
}
