//! Every public operation against every other.

use plans::{Text, Verifier, erase, say_in};
use race_runtime::prelude::*;

use crate::host::FakeHost;

#[race_test(fixtures("user_and_plan"), linearizable)]
async fn no_two_operations_race(
    race: Race<MySql>,
    clock: Clock,
    gateway: Stub<Text, ()>,
    queued: Counter,
) {
    gateway.answer_with(|_| async {});
    let host = FakeHost {
        clock,
        gateway,
        queued,
    };
    let verifier = Verifier::new(race.pool().clone(), "secret", host);
    race.pairs()
        .with("say in", async |db| say_in(&db, 1, 7).await)
        .with("erase", async |db| erase(&db, 7).await)
        .with("send code", async move |_| verifier.send_code(7).await)
        .await;
}
