//! A charge against whoever got to the invoice first.

use billing::{Billing, BillingError, Charge, Outcome, Payment};
use race_runtime::Task;
use race_runtime::prelude::*;

use crate::support::FakeProvider;

const BILLING_LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('billing:tenant:1'))";

#[race_test(fixtures("open_invoice"), guards("pg_advisory_xact_lock"))]
async fn charge_waits_for_the_billing_lock(
    race: Race,
    observer: Observer,
    provider: Stub<Charge, Payment>,
) -> anyhow::Result<()> {
    let holder = race.hold("write-off", BILLING_LOCK).await;
    let billing = Billing::new(race.pool().clone(), FakeProvider(provider.clone()));
    let charge = race.spawn("charge", async move |_| billing.charge(1).await);

    observer
        .blocked(&charge)
        .by(&holder)
        .on(Lock::Advisory)
        .await;
    sqlx::query("UPDATE invoices SET status = 'cancelled'")
        .execute(race.pool())
        .await?;
    holder.commit().await?;

    assert_eq!(charge.await?, Outcome::Skipped);
    assert_eq!(provider.calls(), 0);
    Ok(())
}

/// What `race.hold` does, written out: the shape for a holder that is more than one statement.
fn spawn_holder(
    race: &Race,
    lock: &'static str,
    acquired: Gate,
    release: Gate,
) -> Task<sqlx::Result<()>> {
    race.spawn("write-off", async move |db| {
        let mut tx = db.begin().await?;
        sqlx::query(lock).execute(&mut *tx).await?;
        acquired.open();
        release.wait().await;
        tx.commit().await
    })
}

/// This holder is an actor like any other, so the guard is narrowed to the charge's own statement.
#[race_test(
    fixtures("open_invoice"),
    guards("pg_advisory_xact_lock FROM invoices")
)]
async fn charge_waits_for_a_holder_written_by_hand(
    race: Race,
    observer: Observer,
    provider: Stub<Charge, Payment>,
    acquired: Gate,
    release: Gate,
) -> anyhow::Result<()> {
    let holder = spawn_holder(&race, BILLING_LOCK, acquired.clone(), release.clone());
    acquired.opened_by(&holder).await;
    let billing = Billing::new(race.pool().clone(), FakeProvider(provider.clone()));
    let charge = race.spawn("charge", async move |_| billing.charge(1).await);

    observer
        .blocked(&charge)
        .by(&holder)
        .on(Lock::Advisory)
        .await;
    sqlx::query("UPDATE invoices SET status = 'cancelled'")
        .execute(race.pool())
        .await?;
    release.open();
    holder.await?;

    assert_eq!(charge.await?, Outcome::Skipped);
    assert_eq!(provider.calls(), 0);
    Ok(())
}

/// A timeout would not satisfy `should_panic`, so the failure is the holder's own error and comes
/// at once.
#[race_test]
#[should_panic(expected = "function lock_billing(integer) does not exist")]
async fn a_holder_that_fails_gives_its_own_error(race: Race, acquired: Gate, release: Gate) {
    let holder = spawn_holder(&race, "SELECT lock_billing(1)", acquired.clone(), release);
    acquired.opened_by(&holder).await;
}

/// The import does not take the billing lock, so only the index stands in the charge's way.
#[race_test(fixtures("open_invoice"), guards("one_live_attempt"))]
async fn a_second_live_attempt_waits_and_is_refused(
    race: Race,
    observer: Observer,
    provider: Stub<Charge, Payment>,
) -> anyhow::Result<()> {
    let import = race
        .hold("import", "INSERT INTO attempts (invoice_id) VALUES (1)")
        .await;
    let billing = Billing::new(race.pool().clone(), FakeProvider(provider.clone()));
    let charge = race.spawn("charge", async move |_| billing.charge(1).await);

    let wait = observer.blocked(&charge).by(&import).on(Lock::Row).await;
    assert!(wait.statement().starts_with("INSERT INTO attempts"));
    import.commit().await?;

    assert!(matches!(charge.await, Err(BillingError::InFlight)));
    assert_eq!(provider.calls(), 0);
    Ok(())
}
