//! A credit note against a charge.

use billing::{Billing, BillingError, Charge, Outcome, Payment};
use race_runtime::prelude::*;

use crate::support::FakeProvider;

#[race_test(fixtures("open_invoice"), guards("status <> 'failed'" => "false"))]
async fn no_credit_note_while_money_moves(
    race: Race,
    provider: Stub<Charge, Payment>,
) -> anyhow::Result<()> {
    let billing = Billing::new(race.pool().clone(), FakeProvider(provider.clone()));
    let charging = billing.clone();
    let charge = race.spawn("charge", async move |_| charging.charge(1).await);

    let call = provider.called_by(&charge).await;
    assert_eq!(call.request().cents, 4900);
    let credit = race.spawn("credit", async move |_| billing.credit(1).await);
    assert!(matches!(credit.await, Err(BillingError::InFlight)));
    call.answer(Payment::Open);

    assert_eq!(charge.await?, Outcome::Sent(Payment::Open));
    Ok(())
}

/// Starts both, and requires that exactly one succeeds. Returns whether that was the charge.
async fn charge_or_credit(race: &Race, provider: Stub<Charge, Payment>) -> anyhow::Result<bool> {
    provider.answer_with(|_| async { Payment::Paid });
    let charging = Billing::new(race.pool().clone(), FakeProvider(provider.clone()));
    let crediting = charging.clone();
    let charge = race.spawn("charge", async move |_| charging.charge(1).await);
    let credit = race.spawn("credit", async move |_| crediting.credit(1).await);

    let charged = match (charge.await?, credit.await) {
        (Outcome::Sent(Payment::Paid), Err(BillingError::InFlight | BillingError::NotOpen)) => true,
        (Outcome::Skipped, Ok(())) => false,
        results => panic!("exactly one must succeed: {results:?}"),
    };
    let status: String = sqlx::query_scalar("SELECT status FROM invoices")
        .fetch_one(race.pool())
        .await?;
    assert_eq!(
        (status.as_str(), provider.calls()),
        if charged {
            ("paid", 1)
        } else {
            ("credited", 0)
        }
    );
    Ok(charged)
}

/// No `guards`: stress is not certain to hit the race, so the run without the lock could pass.
#[race_test(fixtures("open_invoice"), stress = 50)]
async fn never_both_under_stress(
    race: Race,
    provider: Stub<Charge, Payment>,
) -> anyhow::Result<()> {
    charge_or_credit(&race, provider).await?;
    Ok(())
}

#[race_test(fixtures("open_invoice"), explore, guards("pg_advisory_xact_lock"))]
async fn never_both_in_any_order(
    race: Race,
    provider: Stub<Charge, Payment>,
) -> anyhow::Result<()> {
    let charged = charge_or_credit(&race, provider).await?;
    race.sometimes("the charge wins", charged);
    race.sometimes("the credit note wins", !charged);
    Ok(())
}
