//! Verification codes against time, and against each other.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use plans::{Delivery, Text, Verifier, WINDOW};
use race_runtime::Task;
use race_runtime::prelude::*;

use crate::host::FakeHost;

fn verifier(race: &Race<MySql>, host: FakeHost) -> Rc<Verifier<FakeHost>> {
    Rc::new(Verifier::new(race.pool().clone(), "secret", host))
}

fn request(
    race: &Race<MySql>,
    name: &str,
    verifier: &Rc<Verifier<FakeHost>>,
) -> Task<sqlx::Result<Delivery>> {
    let verifier = verifier.clone();
    race.spawn(name, async move |_| verifier.send_code(7).await)
}

#[race_test(fixtures("user_and_plan"))]
async fn a_code_expires_with_its_window(
    race: Race<MySql>,
    clock: Clock,
    gateway: Stub<Text, ()>,
    queued: Counter,
) -> anyhow::Result<()> {
    const SECOND: Duration = Duration::from_secs(1);
    // Halfway through a window, so that the code has only the other half to live.
    clock.set(SystemTime::UNIX_EPOCH + WINDOW * 3_000_000 + WINDOW / 2);
    let verifier = verifier(
        &race,
        FakeHost {
            clock: clock.clone(),
            gateway: gateway.clone(),
            queued,
        },
    );
    let request = request(&race, "request", &verifier);
    let call = gateway.called_by(&request).await;
    let code = call.request().code;
    call.answer(());
    request.await?;

    clock.advance(WINDOW / 2 - SECOND).await;
    assert!(verifier.accepts(7, code));
    clock.advance(SECOND).await;
    assert!(!verifier.accepts(7, code));
    Ok(())
}

/// The second request waits on a mutex, which the database cannot show. The counter says that it
/// got that far.
#[race_test(fixtures("user_and_plan"), guards("NOT last_code_window <=> ?" => "? IS NOT NULL"))]
async fn a_double_tap_sends_one_text(
    race: Race<MySql>,
    observer: Observer,
    clock: Clock,
    gateway: Stub<Text, ()>,
    queued: Counter,
) -> anyhow::Result<()> {
    let verifier = verifier(
        &race,
        FakeHost {
            clock,
            gateway: gateway.clone(),
            queued: queued.clone(),
        },
    );
    let first = request(&race, "first", &verifier);
    let call = gateway.called_by(&first).await;

    let second = request(&race, "second", &verifier);
    queued.reached(2).await;
    assert_eq!(observer.settled(&second).await, Settled::Idle);
    // A second text must fail an assertion, and not hang for want of an answer.
    gateway.answer_with(|_| async {});
    call.answer(());

    assert_eq!(
        (first.await?, second.await?),
        (Delivery::Sent, Delivery::Skipped)
    );
    assert_eq!(gateway.calls(), 1);
    Ok(())
}
