//! A customer who hangs up, and sends the same request again.

use axum::body::Body;
use hyper::service::Service;
use hyper::{Request, StatusCode};
use hyper_util::service::TowerToHyperService;
use race_runtime::prelude::*;
use sqlx::PgPool;

use crate::support::stock_and_orders;

/// Runs the handler in the caller's task, so that cancelling the task drops the handler.
async fn order(db: PgPool, product: i64) -> StatusCode {
    let request = Request::post(format!("/products/{product}/orders"))
        .header("idempotency-key", "alice-1")
        .body(Body::empty())
        .unwrap();
    let shop = TowerToHyperService::new(inventory::routes(db));
    let Ok(response) = shop.call(request).await;
    response.status()
}

async fn hang_up_and_retry(race: &Race) -> StatusCode {
    let request = race.spawn("request", async |db| order(db, 1).await);
    let answer = request.may_be_cancelled().await;
    race.sometimes("the handler is dropped", answer.is_none());
    match answer {
        Some(status) => status,
        None => race.spawn("retry", async |db| order(db, 1).await).await,
    }
}

#[race_test(fixtures("two_items"), explore, guards("one_order_per_key"))]
async fn a_retry_does_not_buy_twice(race: Race) -> sqlx::Result<()> {
    assert_eq!(hang_up_and_retry(&race).await, StatusCode::CREATED);
    assert_eq!(stock_and_orders(&race).await?, (1, 1));
    Ok(())
}

#[race_test(fixtures("last_item"), explore)]
async fn the_buyer_of_the_last_item_is_not_told_it_is_sold_out(race: Race) -> sqlx::Result<()> {
    assert_eq!(hang_up_and_retry(&race).await, StatusCode::CREATED);
    assert_eq!(stock_and_orders(&race).await?, (0, 1));
    Ok(())
}

#[race_test(fixtures("two_items"))]
async fn a_key_is_good_for_one_product(db: PgPool) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO products (id, cents, stock) VALUES (2, 900, 1)")
        .execute(&db)
        .await?;
    assert_eq!(order(db.clone(), 1).await, StatusCode::CREATED);
    assert_eq!(order(db, 2).await, StatusCode::UNPROCESSABLE_ENTITY);
    Ok(())
}
