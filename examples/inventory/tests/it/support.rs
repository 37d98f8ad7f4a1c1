//! Running the shop, buying from it, and reading its books.

use std::net::{Ipv4Addr, SocketAddr};

use axum::body::Body;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use race_runtime::{Actor, Race, Task};
use tokio::net::{TcpListener, TcpStream};

use crate::carrier::FakeCarrier;

/// Runs the shop as `server`, on a free loopback port.
pub async fn start(server: &Actor) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    server.background(async |db| inventory::serve(listener, db).await);
    Ok(address)
}

/// A customer who orders product 1.
pub fn buy(race: &Race, customer: &str, shop: SocketAddr) -> Task<anyhow::Result<StatusCode>> {
    race.spawn(customer, async move |_| {
        let stream = TokioIo::new(TcpStream::connect(shop).await?);
        let (mut client, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = Request::post("/products/1/orders")
            .header(header::HOST, shop.to_string())
            .body(Body::empty())?;
        Ok(client.send_request(request).await?.status())
    })
}

/// A worker that tries to ship one order.
pub fn ship(
    race: &Race,
    carrier: &FakeCarrier,
    worker: &'static str,
) -> Task<sqlx::Result<Option<i64>>> {
    let carrier = carrier.clone();
    race.spawn(worker, async move |db| {
        inventory::ship_next(&db, &carrier, worker).await
    })
}

/// The worker of each shipment.
pub async fn shipped_by(race: &Race) -> Vec<String> {
    sqlx::query_scalar("SELECT worker FROM shipments ORDER BY id")
        .fetch_all(race.pool())
        .await
        .unwrap()
}

/// What is left of product 1, and how many were ordered.
pub async fn stock_and_orders(race: &Race) -> sqlx::Result<(i32, i64)> {
    sqlx::query_as("SELECT stock, (SELECT count(*) FROM orders) FROM products")
        .fetch_one(race.pool())
        .await
}
