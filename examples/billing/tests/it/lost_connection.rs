//! A charge whose connection is lost, before a statement or before its answer.

use billing::{Billing, BillingError, Charge, Outcome, Payment};
use race_runtime::prelude::*;

use crate::support::FakeProvider;

#[race_test(fixtures("open_invoice"), explore)]
async fn a_charge_is_made_in_full_or_not_at_all(
    race: Race,
    provider: Stub<Charge, Payment>,
) -> anyhow::Result<()> {
    provider.answer_with(|_| async { Payment::Paid });
    let billing = Billing::new(race.pool().clone(), FakeProvider(provider.clone()));
    let server = race.actor("server");
    server.may_disconnect();
    let result = server.spawn(async move |_| billing.charge(1).await).await;
    race.sometimes("the charge fails", result.is_err());

    let (status, attempts): (String, Vec<String>) =
        sqlx::query_as("SELECT status, ARRAY(SELECT status FROM attempts) FROM invoices")
            .fetch_one(race.pool())
            .await?;
    let books = (status.as_str(), attempts, provider.calls());
    match result {
        Ok(Outcome::Sent(Payment::Paid)) => {
            assert_eq!(books, ("paid", vec!["succeeded".into()], 1));
        }
        Err(BillingError::Database(_)) => {
            assert_eq!(books, ("open", vec![], 0), "a failed charge left a trace");
        }
        result => panic!("the invoice was open and free: {result:?}"),
    }
    Ok(())
}
