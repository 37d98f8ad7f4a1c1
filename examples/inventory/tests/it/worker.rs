//! Workers that compete for one job, and die with it in hand.

use inventory::{Booking, LEASE, work};
use race_runtime::Actor;
use race_runtime::prelude::*;

use crate::carrier::FakeCarrier;
use crate::support::{ship, shipped_by};

fn keep_working(worker: &Actor, carrier: &FakeCarrier, name: &'static str) {
    let carrier = carrier.clone();
    worker.background(async move |db| work(&db, &carrier, name).await);
}

#[race_test(fixtures("queued_order"), guards("FOR UPDATE", "SKIP LOCKED" => ""))]
async fn a_crash_before_commit_hands_the_job_on(
    race: Race,
    observer: Observer,
    clock: Clock,
    bookings: Stub<Booking, String>,
) {
    let carrier = FakeCarrier::prompt(&bookings);
    let (first, second) = (race.actor("first"), race.actor("second"));
    let commit = first.pause_before("COMMIT");
    keep_working(&first, &carrier, "first");
    commit.reached().await;

    clock.advance(LEASE).await;
    keep_working(&second, &carrier, "second");
    assert_eq!(
        observer.settled(&second).await,
        Settled::Idle,
        "a job that is being finished is passed over"
    );
    assert!(shipped_by(&race).await.is_empty());

    first.crash().await;
    race.until("the order is shipped", async || {
        !shipped_by(&race).await.is_empty()
    })
    .await;
    assert_eq!(shipped_by(&race).await, ["second"]);
}

#[race_test(fixtures("queued_order"), guards("done_at IS NULL AND" => ""))]
async fn a_crash_after_commit_does_not_ship_twice(
    race: Race,
    clock: Clock,
    bookings: Stub<Booking, String>,
) -> sqlx::Result<()> {
    let carrier = FakeCarrier::prompt(&bookings);
    let first = race.actor("first");
    let committed = first.pause_after("COMMIT");
    keep_working(&first, &carrier, "first");
    committed.reached().await;
    first.crash().await;

    clock.advance(LEASE).await;
    assert_eq!(ship(&race, &carrier, "second").await?, None);
    assert_eq!(shipped_by(&race).await, ["first"]);
    Ok(())
}

#[race_test(fixtures("queued_order"), explore, guards("FOR UPDATE"))]
async fn no_order_of_two_workers_ships_twice(
    race: Race,
    bookings: Stub<Booking, String>,
) -> sqlx::Result<()> {
    let carrier = FakeCarrier::prompt(&bookings);
    let first = ship(&race, &carrier, "first");
    let second = ship(&race, &carrier, "second");

    let winner = match (first.await?, second.await?) {
        (Some(1), None) => "first",
        (None, Some(1)) => "second",
        claims => panic!("exactly one must ship the order: {claims:?}"),
    };
    assert_eq!(shipped_by(&race).await, [winner]);
    assert_eq!(bookings.calls(), 1, "both claimed the job");
    Ok(())
}
