//! Every public operation against every other.

use billing::{Billing, Charge, Payment};
use race_runtime::prelude::*;

use crate::support::{FakeHistory, FakeProvider};

const OVERDUE: &str = "
    INSERT INTO invoices (id, tenant_id, cents) VALUES (2, 1, 900);
    INSERT INTO attempts (invoice_id) VALUES (2)";

#[race_test(schema = OVERDUE, fixtures("open_invoice"), linearizable)]
async fn only_a_payment_in_flight_shows(
    race: Race,
    provider: Stub<Charge, Payment>,
    history: Stub<i64, Option<Payment>>,
) {
    provider.answer_with(|_| async { Payment::Paid });
    history.answer_with(|_| async { None });
    let charging = move |db| Billing::new(db, FakeProvider(provider.clone()));
    let reconciling = move |db| Billing::new(db, FakeHistory(history.clone()));
    race.pairs()
        .with("charge", async move |db| charging(db).charge(1).await)
        .with("credit", async |db| Billing::new(db, ()).credit(1).await)
        .with("credit overdue", async |db| {
            Billing::new(db, ()).credit(2).await
        })
        .with("reconcile", async move |db| {
            reconciling(db).reconcile(1).await
        })
        // While the provider is called, others are told `InFlight`, which no serial order does.
        .allow("charge", "charge")
        .allow("charge", "credit")
        .await;
}
