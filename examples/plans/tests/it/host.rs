//! A clock, a text gateway and a metric that the test controls.

use std::time::SystemTime;

use plans::{Host, Text};
use race_runtime::prelude::*;

pub struct FakeHost {
    pub clock: Clock,
    pub gateway: Stub<Text, ()>,
    pub queued: Counter,
}

impl Host for FakeHost {
    fn now(&self) -> SystemTime {
        self.clock.now()
    }

    async fn send(&self, text: Text) {
        self.gateway.call(text).await;
    }

    fn count_queued(&self) {
        self.queued.increment();
    }
}
