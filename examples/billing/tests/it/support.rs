//! A payment provider that the test answers for.

use billing::{Charge, History, Payment, Provider};
use race_runtime::Stub;

#[derive(Clone)]
pub struct FakeProvider(pub Stub<Charge, Payment>);

impl Provider for FakeProvider {
    async fn charge(&self, charge: Charge) -> Payment {
        self.0.call(charge).await
    }
}

pub struct FakeHistory(pub Stub<i64, Option<Payment>>);

impl History for FakeHistory {
    async fn find(&self, attempt: i64) -> Option<Payment> {
        self.0.call(attempt).await
    }
}
