//! Reconciliation against the provider's webhook.

use billing::{Billing, Payment};
use race_runtime::prelude::*;
use sqlx::PgPool;

use crate::support::FakeHistory;

#[race_test(fixtures("open_invoice", "pending_attempt"), guards("AND status = 'pending'" => ""))]
async fn a_stale_history_does_not_undo_a_payment(
    race: Race,
    db: PgPool,
    history: Stub<i64, Option<Payment>>,
) -> anyhow::Result<()> {
    let webhook = db.clone();
    history.answer_with(move |attempt| {
        let db = webhook.clone();
        async move {
            assert!(billing::settle(&db, attempt, Payment::Paid).await.unwrap());
            None
        }
    });

    let billing = Billing::new(db.clone(), FakeHistory(history));
    let changed = race
        .spawn("reconcile", async move |_| billing.reconcile(1).await)
        .await?;

    let status: String = sqlx::query_scalar("SELECT status FROM attempts")
        .fetch_one(&db)
        .await?;
    assert_eq!(status, "succeeded");
    assert!(!changed);
    Ok(())
}
