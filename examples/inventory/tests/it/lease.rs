//! A lease that runs out while its worker is still alive.

use std::time::Duration;

use inventory::{Booking, LEASE};
use race_runtime::prelude::*;

use crate::carrier::FakeCarrier;
use crate::support::{ship, shipped_by};

#[race_test(fixtures("queued_order"), guards("AND token = $2" => "AND $2 = $2"))]
async fn a_stalled_worker_loses_its_job(
    race: Race,
    clock: Clock,
    bookings: Stub<Booking, String>,
) -> sqlx::Result<()> {
    let carrier = FakeCarrier(bookings.clone());
    let first = ship(&race, &carrier, "first");
    let stalled = bookings.called_by(&first).await;

    let minute = Duration::from_secs(60);
    clock.advance(LEASE - minute).await;
    assert_eq!(ship(&race, &carrier, "early").await?, None);
    clock.advance(minute).await;
    let second = ship(&race, &carrier, "second");
    let current = bookings.called_by(&second).await;
    assert!(current.request().token > stalled.request().token);

    stalled.answer("void".into());
    assert_eq!(first.await?, None);
    current.answer("valid".into());
    assert_eq!(second.await?, Some(1));
    assert_eq!(shipped_by(&race).await, ["second"]);
    Ok(())
}

/// It takes two preemptions for the old holder to finish first. Deeper orders only cost time.
#[race_test(
    fixtures("queued_order"),
    explore(preemptions = 2, schedules = 1),
    guards("AND token = $2" => "AND $2 = $2")
)]
async fn the_newest_label_ships_wherever_the_lease_ends(
    race: Race,
    clock: Clock,
    bookings: Stub<Booking, String>,
) -> sqlx::Result<()> {
    let carrier = FakeCarrier::prompt(&bookings);
    let first = ship(&race, &carrier, "first");
    let second = ship(&race, &carrier, "second");
    let time = race.spawn("time", async move |_| clock.advance(LEASE).await);
    first.await?;
    second.await?;
    time.await;
    race.sometimes("the job is taken over", bookings.calls() == 2);

    let labels: Vec<String> = sqlx::query_scalar("SELECT label FROM shipments")
        .fetch_all(race.pool())
        .await?;
    assert_eq!(labels, [format!("label {}", bookings.calls())]);
    Ok(())
}
