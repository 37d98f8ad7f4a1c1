//! Workers that compete for one job, and die with it in hand.

use inventory::{ship_next, work};
use race_runtime::prelude::*;

/// The worker of each shipment.
async fn shipped_by(race: &Race) -> Vec<String> {
    sqlx::query_scalar("SELECT worker FROM shipments ORDER BY id")
        .fetch_all(race.pool())
        .await
        .unwrap()
}

#[race_test(fixtures("queued_order"), guards("FOR UPDATE", "SKIP LOCKED" => ""))]
async fn a_crash_before_commit_hands_the_job_on(race: Race, observer: Observer) {
    let (first, second) = (race.actor("first"), race.actor("second"));
    let commit = first.pause_before("COMMIT");
    first.background(async |db| work(&db, "first").await);
    commit.reached().await;

    second.background(async |db| work(&db, "second").await);
    assert_eq!(
        observer.settled(&second).await,
        Settled::Idle,
        "a claimed job is passed over"
    );
    assert!(shipped_by(&race).await.is_empty());

    first.crash().await;
    race.until("the order is shipped", async || {
        !shipped_by(&race).await.is_empty()
    })
    .await;
    assert_eq!(shipped_by(&race).await, ["second"]);
}

#[race_test(fixtures("queued_order"), guards("WHERE done_at IS NULL" => ""))]
async fn a_crash_after_commit_does_not_ship_twice(race: Race) -> sqlx::Result<()> {
    let first = race.actor("first");
    let committed = first.pause_after("COMMIT");
    first.background(async |db| work(&db, "first").await);
    committed.reached().await;
    first.crash().await;

    assert_eq!(
        race.spawn("second", async |db| ship_next(&db, "second").await)
            .await?,
        None
    );
    assert_eq!(shipped_by(&race).await, ["first"]);
    Ok(())
}

#[race_test(fixtures("queued_order"), explore, guards("FOR UPDATE"))]
async fn no_order_of_two_workers_ships_twice(race: Race) -> sqlx::Result<()> {
    let first = race.spawn("first", async |db| ship_next(&db, "first").await);
    let second = race.spawn("second", async |db| ship_next(&db, "second").await);

    let winner = match (first.await?, second.await?) {
        (Some(1), None) => "first",
        (None, Some(1)) => "second",
        claims => panic!("exactly one must claim the job: {claims:?}"),
    };
    assert_eq!(shipped_by(&race).await, [winner]);
    Ok(())
}
