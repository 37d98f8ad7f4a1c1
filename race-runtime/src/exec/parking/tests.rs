//! What the executor takes for granted about tokio.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::time::Instant;

use super::*;

fn paused_runtime() -> (Parking, Runtime) {
    let hooks = Hooks::new().unwrap();
    let mut builder = Builder::new_current_thread();
    hooks.install(builder.enable_all().start_paused(true));
    let runtime = builder.build().unwrap();
    (
        runtime.block_on(async { Parking::new(hooks).unwrap() }),
        runtime,
    )
}

fn spawn_noting_end(runtime: &Runtime, work: impl Future + Send + 'static) -> Arc<AtomicBool> {
    let has_ended = Arc::new(AtomicBool::new(false));
    let own = has_ended.clone();
    runtime.spawn(async move {
        work.await;
        own.store(true, Ordering::SeqCst);
    });
    has_ended
}

#[test]
fn tokio_polls_for_io_after_its_park_hook() {
    let (parking, runtime) = paused_runtime();
    let (mut sender, receiver) = std::os::unix::net::UnixStream::pair().unwrap();
    receiver.set_nonblocking(true).unwrap();
    let has_read = spawn_noting_end(&runtime, async {
        tokio::net::UnixStream::from_std(receiver)
            .unwrap()
            .readable()
            .await
            .unwrap();
    });
    while runtime.block_on(parking.turn()) == Turned::Busy {}
    assert!(!has_read.load(Ordering::SeqCst));

    sender.write_all(b"x").unwrap();
    // The runtime has no task to run, so only the park that follows the hook can take the byte in.
    runtime.block_on(parking.turn());
    assert_eq!(runtime.block_on(parking.turn()), Turned::Idle);
    assert!(has_read.load(Ordering::SeqCst));
}

#[test]
fn a_turn_leaves_the_clock_and_a_jump_runs_no_task() {
    let (parking, runtime) = paused_runtime();
    let now = || runtime.block_on(async { Instant::now() });
    let start = now();
    let has_slept = spawn_noting_end(&runtime, async {
        tokio::time::sleep(Duration::from_millis(20)).await
    });
    for _ in 0..5 {
        runtime.block_on(parking.turn());
    }
    assert_eq!(now(), start);

    runtime.block_on(parking.jump());
    assert!(now() - start >= Duration::from_millis(20));
    assert!(!has_slept.load(Ordering::SeqCst));
    runtime.block_on(parking.turn());
    assert!(has_slept.load(Ordering::SeqCst));
}

#[test]
fn a_turn_ends_although_a_task_never_stops_yielding() {
    let (parking, runtime) = paused_runtime();
    runtime.spawn(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
    for _ in 0..5 {
        assert_eq!(runtime.block_on(parking.turn()), Turned::Busy);
    }
}
