//! Why a test observes the wait: against a charge that takes no lock it fails, where a test that
//! sleeps passes.

use std::time::Duration;

use billing::{Billing, BillingError, Charge, Outcome, Payment, Provider};
use race_runtime::Test;
use race_runtime::prelude::*;
use sqlx::PgPool;

use crate::support::*;

const BILLING_LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('billing:tenant:1'))";
const CANCEL: &str = "UPDATE invoices SET status = 'cancelled'";

type Charged = Result<Outcome, BillingError>;

struct FakeProvider(Stub<Charge, Payment>);

impl Provider for FakeProvider {
    async fn charge(&self, charge: Charge) -> Payment {
        self.0.call(charge).await
    }
}

/// The timeout is far off, so a failure has not waited for it.
fn open_invoice() -> Test<Postgres> {
    Test::new("point")
        .migrations("../examples/billing/migrations")
        .fixture("../examples/billing/tests/it/fixtures/open_invoice.sql")
        .timeout(Duration::from_secs(60))
}

/// The example's charge, as far as the provider's answer, with the lock forgotten.
async fn charge_without_lock(db: PgPool, provider: FakeProvider) -> Charged {
    let mut tx = db.begin().await?;
    let due = sqlx::query_scalar("SELECT cents FROM invoices WHERE id = 1 AND status = 'open'");
    let Some(cents) = due.fetch_optional(&mut *tx).await? else {
        return Ok(Outcome::Skipped);
    };
    let insert = sqlx::query_scalar("INSERT INTO attempts (invoice_id) VALUES (1) RETURNING id");
    let attempt = insert.fetch_one(&mut *tx).await?;
    tx.commit().await?;
    Ok(Outcome::Sent(
        provider.charge(Charge { attempt, cents }).await,
    ))
}

async fn observes_the_wait(
    race: Race,
    charge: impl AsyncFnOnce(PgPool, FakeProvider) -> Charged + 'static,
) -> anyhow::Result<()> {
    let provider: Stub<Charge, Payment> = race.inject("provider").await;
    let holder = race.hold("write-off", BILLING_LOCK).await;
    let fake = FakeProvider(provider.clone());
    let charge = race.spawn("charge", async move |db| charge(db, fake).await);

    race.observer()
        .blocked(&charge)
        .by(&holder)
        .on(Lock::Advisory)
        .await;
    sqlx::query(CANCEL).execute(race.pool()).await?;
    holder.commit().await?;

    assert_eq!(charge.await?, Outcome::Skipped);
    assert_eq!(provider.calls(), 0);
    Ok(())
}

#[test]
fn observing_passes_the_charge_with_the_lock() {
    let charge = async |db, provider| Billing::new(db, provider).charge(1).await;
    open_invoice().run(async |race| observes_the_wait(race, charge).await);
}

#[test]
fn observing_fails_the_charge_without_the_lock() {
    let verdict =
        open_invoice().try_run(async |race| observes_the_wait(race, charge_without_lock).await);
    assert_report!("no_lock", report(verdict));
}

/// A bad test, on purpose: it takes the end of a sleep to mean that the charge is waiting.
#[test]
fn sleeping_passes_the_charge_without_the_lock() {
    open_invoice().run(async |race| -> anyhow::Result<()> {
        let provider: Stub<Charge, Payment> = race.inject("provider").await;
        let holder = race.hold("write-off", BILLING_LOCK).await;
        // The gate plays a busy machine, on which the charge starts later than the sleep allows
        // for.
        let scheduled = race.gate("scheduled");
        let (start, fake) = (scheduled.wait(), FakeProvider(provider.clone()));
        let charge = race.spawn("charge", async move |db| {
            start.await;
            charge_without_lock(db, fake).await
        });

        tokio::time::sleep(Duration::from_millis(50)).await;
        sqlx::query(CANCEL).execute(race.pool()).await?;
        scheduled.open();
        holder.commit().await?;

        assert_eq!(charge.await?, Outcome::Skipped);
        assert_eq!(provider.calls(), 0);
        Ok(())
    });
}
