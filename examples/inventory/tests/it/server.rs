//! One server with one pool, against itself.

use hyper::StatusCode;
use race_runtime::prelude::*;

use crate::support::{buy, start, stock_and_orders};

#[race_test(fixtures("last_item"), guards("AND stock > 0" => ""))]
async fn one_request_waits_for_another(race: Race, observer: Observer) -> anyhow::Result<()> {
    let server = race.actor("server");
    let commit = server.pause_before("COMMIT");
    let shop = start(&server).await?;
    let alice = buy(&race, "alice", shop);
    commit.reached().await;

    let bob = buy(&race, "bob", shop);
    let wait = observer.blocked(&server).by(&server).on(Lock::Row).await;
    assert!(wait.statement().starts_with("UPDATE products"));
    commit.resume();

    assert_eq!(
        (alice.await?, bob.await?),
        (StatusCode::CREATED, StatusCode::CONFLICT)
    );
    assert_eq!(observer.settled(&server).await, Settled::Idle);
    assert_eq!(stock_and_orders(&race).await?, (0, 1));
    Ok(())
}

#[race_test(fixtures("last_item"), explore, guards("AND stock > 0" => ""))]
async fn no_order_of_two_requests_oversells(race: Race) -> anyhow::Result<()> {
    let shop = start(&race.actor("server")).await?;
    let (alice, bob) = (buy(&race, "alice", shop), buy(&race, "bob", shop));
    let mut statuses = [alice.await?, bob.await?];
    race.sometimes("alice gets it", statuses[0] == StatusCode::CREATED);
    race.sometimes("bob gets it", statuses[1] == StatusCode::CREATED);

    statuses.sort();
    assert_eq!(statuses, [StatusCode::CREATED, StatusCode::CONFLICT]);
    assert_eq!(stock_and_orders(&race).await?, (0, 1));
    Ok(())
}
