//! Every public operation against every other.

use inventory::{Booking, checkout, ship_next};
use race_runtime::prelude::*;

use crate::carrier::FakeCarrier;

const RESTOCKED: &str = "INSERT INTO products (id, cents, stock) VALUES (2, 900, 1)";

#[race_test(schema = RESTOCKED, fixtures("queued_order"), linearizable)]
async fn no_two_operations_race(race: Race, bookings: Stub<Booking, String>) {
    let carrier = FakeCarrier::prompt(&bookings);
    race.pairs()
        .with("checkout", async |db| checkout(&db, 2, None).await)
        .with("retry", async |db| checkout(&db, 2, Some("key")).await)
        .with("ship", async move |db| {
            ship_next(&db, &carrier, "worker").await
        })
        .await;
}
