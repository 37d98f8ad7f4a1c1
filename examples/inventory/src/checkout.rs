//! Selling one item.

use sqlx::PgPool;

/// Why nothing was sold.
#[derive(Debug, thiserror::Error)]
pub enum CheckoutError {
    /// No product has that id.
    #[error("there is no such product")]
    NotFound,
    /// None is left.
    #[error("the product is sold out")]
    SoldOut,
    /// The database failed.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

/// Takes one of the product out of stock, queues its shipment, and returns the order's id.
pub async fn checkout(db: &PgPool, product: i64) -> Result<i64, CheckoutError> {
    let (cents, stock): (i64, i32) =
        sqlx::query_as("SELECT cents, stock FROM products WHERE id = $1")
            .bind(product)
            .fetch_optional(db)
            .await?
            .ok_or(CheckoutError::NotFound)?;
    if stock == 0 {
        return Err(CheckoutError::SoldOut);
    }

    let mut tx = db.begin().await?;
    // The read took no lock, so the item may have gone since.
    let take = sqlx::query("UPDATE products SET stock = stock - 1 WHERE id = $1 AND stock > 0")
        .bind(product);
    if take.execute(&mut *tx).await?.rows_affected() == 0 {
        return Err(CheckoutError::SoldOut);
    }
    let order =
        sqlx::query_scalar("INSERT INTO orders (product_id, cents) VALUES ($1, $2) RETURNING id")
            .bind(product)
            .bind(cents)
            .fetch_one(&mut *tx)
            .await?;
    sqlx::query("INSERT INTO jobs (order_id) VALUES ($1)")
        .bind(order)
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(order)
}
