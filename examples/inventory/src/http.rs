//! The shop's HTTP interface.

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use sqlx::PgPool;
use tokio::net::TcpListener;

use crate::{CheckoutError, checkout};

/// Serves `POST /products/{id}/orders`, which answers 201 with the order's id, or 409 if the
/// product is sold out.
pub async fn serve(listener: TcpListener, db: PgPool) {
    let routes = Router::new()
        .route("/products/{id}/orders", post(create_order))
        .with_state(db);
    axum::serve(listener, routes)
        .await
        .expect("axum retries a failed accept");
}

async fn create_order(
    State(db): State<PgPool>,
    Path(product): Path<i64>,
) -> Result<Response, CheckoutError> {
    let order = checkout(&db, product).await?;
    Ok((StatusCode::CREATED, order.to_string()).into_response())
}

impl IntoResponse for CheckoutError {
    fn into_response(self) -> Response {
        match self {
            Self::NotFound => (StatusCode::NOT_FOUND, self.to_string()).into_response(),
            Self::SoldOut => (StatusCode::CONFLICT, self.to_string()).into_response(),
            Self::Database(error) => {
                eprintln!("checkout failed: {error}");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}
