//! Two checkouts of the last item.

use inventory::{CheckoutError, checkout};
use race_runtime::prelude::*;

use crate::support::stock_and_orders;

#[race_test(fixtures("last_item"), guards("AND stock > 0" => ""))]
async fn both_see_the_last_item_and_one_gets_it(race: Race) -> anyhow::Result<()> {
    let (alice, bob) = (race.actor("alice"), race.actor("bob"));
    let (alice_writes, bob_writes) = (
        alice.pause_before("UPDATE products"),
        bob.pause_before("UPDATE products"),
    );
    let first = alice.spawn(async |db| checkout(&db, 1, None).await);
    let second = bob.spawn(async |db| checkout(&db, 1, None).await);
    alice_writes.reached().await;
    bob_writes.reached().await;

    alice_writes.resume();
    first.await?;
    bob_writes.resume();

    assert!(matches!(second.await, Err(CheckoutError::SoldOut)));
    assert_eq!(stock_and_orders(&race).await?, (0, 1));
    Ok(())
}
