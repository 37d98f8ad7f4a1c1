//! Selling one item.

use sqlx::{PgConnection, PgPool};

/// Why nothing was sold.
#[derive(Debug, thiserror::Error)]
pub enum CheckoutError {
    /// No product has that id.
    #[error("there is no such product")]
    NotFound,
    /// None is left.
    #[error("the product is sold out")]
    SoldOut,
    /// The key belongs to an order of another product.
    #[error("the key was used for another product")]
    KeyReused,
    /// The database failed.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

/// Takes one of the product out of stock, queues its shipment, and returns the order's id.
///
/// A call that is dropped during its COMMIT may still place the order. A retry with the same `key`
/// then returns that order, and takes nothing more.
pub async fn checkout(db: &PgPool, product: i64, key: Option<&str>) -> Result<i64, CheckoutError> {
    let (cents, stock, is_retry): (i64, i32, bool) = sqlx::query_as(
        "SELECT cents, stock, EXISTS (SELECT FROM orders WHERE idempotency_key = $2)
           FROM products WHERE id = $1",
    )
    .bind(product)
    .bind(key)
    .fetch_optional(db)
    .await?
    .ok_or(CheckoutError::NotFound)?;
    if stock == 0 && !is_retry {
        return Err(CheckoutError::SoldOut);
    }

    let mut tx = db.begin().await?;
    // The order comes first, so that a retry waits here for a try that is still under way.
    let placed = sqlx::query_scalar(
        "INSERT INTO orders (product_id, cents, idempotency_key) VALUES ($1, $2, $3)
         ON CONFLICT (idempotency_key) DO NOTHING RETURNING id",
    )
    .bind(product)
    .bind(cents)
    .bind(key)
    .fetch_optional(&mut *tx)
    .await?;
    let Some(order) = placed else {
        return earlier_order(&mut tx, product, key).await;
    };
    // The read took no lock, so the item may have gone since.
    let take = sqlx::query("UPDATE products SET stock = stock - 1 WHERE id = $1 AND stock > 0")
        .bind(product);
    if take.execute(&mut *tx).await?.rows_affected() == 0 {
        return Err(CheckoutError::SoldOut);
    }
    sqlx::query("INSERT INTO jobs (order_id) VALUES ($1)")
        .bind(order)
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(order)
}

async fn earlier_order(
    db: &mut PgConnection,
    product: i64,
    key: Option<&str>,
) -> Result<i64, CheckoutError> {
    sqlx::query_scalar("SELECT id FROM orders WHERE idempotency_key = $1 AND product_id = $2")
        .bind(key)
        .bind(product)
        .fetch_optional(db)
        .await?
        .ok_or(CheckoutError::KeyReused)
}
