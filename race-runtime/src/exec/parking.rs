//! Taking control back from a current-thread runtime at the moment that it has nothing to run.
//!
//! tokio calls one hook before it parks and another after. A park with work left polls for I/O and
//! fires the timers that are due, without waiting. A park with none waits, or on a paused clock
//! jumps to the next timer. So the hooks decide what one turn of the runtime does:
//!
//! - To *turn* it, the first hook wakes the executor's future. The park does not wait, and the
//!   clock stands.
//! - To *jump*, it makes the marker readable and wakes nothing. The park ends at once, after the
//!   clock's jump.
//! - To *wait*, it does nothing, and the park is a real one.
//!
//! The marker is a socket that the runtime watches. It also ends a turn in which the runtime never
//! runs out of work.

use std::future::poll_fn;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use tokio::io::unix::AsyncFd;
use tokio::runtime::Builder;

use crate::harness::lock;
use crate::sys::descriptors::Epoll;
use crate::sys::poll::{self, Bell};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Turn,
    Jump,
    Wait,
}

/// What a runtime did with its turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Turned {
    /// It had more to run, or I/O to take in.
    Busy,
    Idle,
}

struct State {
    mode: Mode,
    /// That of the executor's future.
    waker: Option<Waker>,
    is_marker_rung: bool,
    /// Set by the hooks.
    turned: Option<Turned>,
}

/// What the hooks of one runtime share with its executor.
pub(super) struct Hooks {
    state: Mutex<State>,
    marker: Arc<Bell>,
    epoll: OnceLock<Epoll>,
}

pub(super) struct Parking {
    hooks: Arc<Hooks>,
    marker: AsyncFd<Arc<Bell>>,
}

impl Hooks {
    /// Must be made just before their runtime.
    pub fn new() -> std::io::Result<Arc<Self>> {
        let state = State {
            mode: Mode::Turn,
            waker: None,
            is_marker_rung: false,
            turned: None,
        };
        Ok(Arc::new(Self {
            state: Mutex::new(state),
            marker: Arc::new(Bell::new()?),
            epoll: OnceLock::new(),
        }))
    }

    pub fn install(self: &Arc<Self>, builder: &mut Builder) {
        let before = self.clone();
        let after = self.clone();
        builder
            .on_thread_park(move || before.before_park())
            .on_thread_unpark(move || after.after_park());
    }

    fn before_park(&self) {
        let mut state = lock(&self.state);
        match state.mode {
            Mode::Turn => {
                if std::mem::take(&mut state.is_marker_rung) {
                    self.marker.silence();
                }
                let has_io = self
                    .epoll
                    .get()
                    .is_some_and(|epoll| poll::is_readable(epoll.as_fd()));
                state.end(if has_io { Turned::Busy } else { Turned::Idle });
            }
            Mode::Jump => {
                state.is_marker_rung = true;
                self.marker.ring();
            }
            Mode::Wait => {}
        }
    }

    fn after_park(&self) {
        let mut state = lock(&self.state);
        if state.mode != Mode::Turn {
            state.end(Turned::Busy);
        }
    }
}

impl State {
    fn end(&mut self, turned: Turned) {
        self.turned = Some(turned);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Parking {
    /// Must be called in the context of the hooks' runtime.
    pub fn new(hooks: Arc<Hooks>) -> std::io::Result<Self> {
        let marker = poll::register(hooks.marker.clone())?;
        if let Some(epoll) = Epoll::watching(hooks.marker.as_fd()) {
            hooks.epoll.get_or_init(|| epoll);
        }
        Ok(Self { hooks, marker })
    }

    /// `None` where the system has no such thing.
    pub fn epoll(&self) -> Option<&Epoll> {
        self.hooks.epoll.get()
    }

    /// Rung from another thread, it ends [`Self::wait`].
    pub fn marker(&self) -> &Bell {
        &self.hooks.marker
    }

    /// Lets the runtime run its tasks until it has none, or for one of its batches, and then poll
    /// for I/O once.
    pub async fn turn(&self) -> Turned {
        self.park(Mode::Turn).await
    }

    /// Moves a paused clock towards the next timer, unless the runtime is busy. No task runs that
    /// this wakes.
    pub async fn jump(&self) -> Turned {
        // tokio makes no jump if anything was woken, or any timer set, since it last parked.
        let turned = self.turn().await;
        if turned == Turned::Idle {
            self.listen_for_marker(Waker::noop());
            self.park(Mode::Jump).await;
        }
        turned
    }

    pub async fn wait(&self) {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        self.listen_for_marker(&waker);
        self.park(Mode::Wait).await;
    }

    async fn park(&self, mode: Mode) -> Turned {
        let rings_marker = mode == Mode::Turn;
        let mut has_begun = false;
        poll_fn(|cx| {
            if std::mem::replace(&mut has_begun, true) {
                return Poll::Ready(self.finish());
            }
            if rings_marker {
                self.listen_for_marker(cx.waker());
                self.hooks.marker.ring();
            }
            *lock(&self.hooks.state) = State {
                mode,
                waker: Some(cx.waker().clone()),
                is_marker_rung: rings_marker,
                turned: None,
            };
            Poll::Pending
        })
        .await
    }

    fn finish(&self) -> Turned {
        let mut state = lock(&self.hooks.state);
        if state.is_marker_rung {
            self.hooks.marker.silence();
        }
        // It would keep the runtime's descriptors open.
        state.waker = None;
        state.turned.unwrap_or(Turned::Busy)
    }

    fn listen_for_marker(&self, waker: &Waker) {
        while let Poll::Ready(Ok(mut ready)) =
            self.marker.poll_read_ready(&mut Context::from_waker(waker))
        {
            ready.clear_ready();
        }
    }
}

#[cfg(test)]
mod tests;
