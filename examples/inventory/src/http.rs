//! The shop's HTTP interface.

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use sqlx::PgPool;
use tokio::net::TcpListener;

use crate::{CheckoutError, checkout};

/// `POST /products/{id}/orders`, which answers 201 with the order's id, or 409 if the product is
/// sold out.
///
/// axum drops a handler when its client hangs up, and the client cannot tell whether the order was
/// placed. With an `Idempotency-Key` header, it can safely ask again.
pub fn routes(db: PgPool) -> Router {
    Router::new()
        .route("/products/{id}/orders", post(create_order))
        .with_state(db)
}

/// Serves the [`routes`].
pub async fn serve(listener: TcpListener, db: PgPool) {
    axum::serve(listener, routes(db))
        .await
        .expect("axum retries a failed accept");
}

async fn create_order(
    State(db): State<PgPool>,
    Path(product): Path<i64>,
    headers: HeaderMap,
) -> Result<Response, CheckoutError> {
    let key = headers.get("idempotency-key").map(|key| key.to_str());
    let Ok(key) = key.transpose() else {
        return Ok((StatusCode::BAD_REQUEST, "the key must be ASCII").into_response());
    };
    let order = checkout(&db, product, key).await?;
    Ok((StatusCode::CREATED, order.to_string()).into_response())
}

impl IntoResponse for CheckoutError {
    fn into_response(self) -> Response {
        match self {
            Self::NotFound => (StatusCode::NOT_FOUND, self.to_string()).into_response(),
            Self::SoldOut => (StatusCode::CONFLICT, self.to_string()).into_response(),
            Self::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, self.to_string()).into_response(),
            Self::Database(error) => {
                eprintln!("checkout failed: {error}");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}
