//! A waker that knows how many copies of it wait somewhere, and where in the code they were made.
//!
//! A future that cannot go on leaves a copy of its waker with each thing that it waits for: a
//! timer, a socket, a channel. The copy is made in the deepest frame of that `.await`, so the depth
//! of the stack there, and the innermost callers, tell one `.await` of a task from another.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::lock;

/// Enough to get from a waker's `clone` out of tokio's timer, in a debug build.
const CALLERS: usize = 20;

/// Where a copy was made.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    /// In bytes of stack below the poll.
    pub depth: usize,
    /// Return addresses, the innermost first. They are 0 where the system does not tell.
    pub callers: [usize; CALLERS],
}

/// The copies made of one poll's waker.
pub(crate) struct Copies {
    /// What the copies that are not counted wake, and what the others wake.
    uncounted: Waker,
    counted: Waker,
    /// An address on the stack, in the frame that polls. Without it, origins are not told apart.
    stack_base: Option<usize>,
    /// The origin of each copy that has been neither woken nor dropped.
    origins: Mutex<Vec<Origin>>,
}

struct Copy {
    all: Arc<Copies>,
    /// `None` for a copy that is not counted.
    origin: Option<Origin>,
}

thread_local! {
    static IS_COUNTING: Cell<bool> = const { Cell::new(true) };
    static ON_COPY: Cell<Option<fn()>> = const { Cell::new(None) };
}

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, discard);

impl Copies {
    /// Makes the waker for one poll, which must be called from the same frame.
    pub fn start(uncounted: Waker, counted: Waker, wants_origins: bool) -> (Arc<Self>, Waker) {
        let stack_base = wants_origins.then_some(stack_address());
        let all = Arc::new(Self {
            uncounted,
            counted,
            stack_base,
            origins: Mutex::default(),
        });
        let first = Copy {
            all: all.clone(),
            origin: None,
        };
        // SAFETY: the pointer is a boxed `Copy`, which is what each function of the table takes.
        (all, unsafe { Waker::from_raw(first.into_raw()) })
    }

    /// How many copies still wait.
    pub fn count(&self) -> usize {
        lock(&self.origins).len()
    }

    /// Those of the copies that still wait.
    pub fn origins(&self) -> Vec<Origin> {
        lock(&self.origins).clone()
    }
}

/// Has `call` made from the frame that makes each counted copy on this thread.
pub(crate) fn on_copy(call: Option<fn()>) {
    ON_COPY.set(call);
}

/// Copies a waker for a wait that the caller keeps track of by itself.
pub(crate) fn uncounted_copy(waker: &Waker) -> Waker {
    IS_COUNTING.set(false);
    let copy = waker.clone();
    IS_COUNTING.set(true);
    copy
}

#[inline(never)]
fn stack_address() -> usize {
    let local = 0_u8;
    std::hint::black_box(&raw const local).addr()
}

#[cfg(target_env = "gnu")]
fn innermost_callers() -> [usize; CALLERS] {
    let mut callers = [0_usize; CALLERS];
    // SAFETY: the call writes no more than that many addresses.
    unsafe { libc::backtrace(callers.as_mut_ptr().cast(), CALLERS as libc::c_int) };
    callers
}

#[cfg(not(target_env = "gnu"))]
fn innermost_callers() -> [usize; CALLERS] {
    [0; CALLERS]
}

impl Copy {
    fn into_raw(self) -> RawWaker {
        RawWaker::new(Box::into_raw(Box::new(self)).cast_const().cast(), &VTABLE)
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        let Some(origin) = self.origin else { return };
        let mut origins = lock(&self.all.origins);
        if let Some(at) = origins.iter().rposition(|other| *other == origin) {
            origins.swap_remove(at);
        }
    }
}

unsafe fn clone(copy: *const ()) -> RawWaker {
    // SAFETY: the pointer came from `into_raw`, and its waker is alive.
    let all = unsafe { &*copy.cast::<Copy>() }.all.clone();
    if !IS_COUNTING.get() {
        return Copy { all, origin: None }.into_raw();
    }
    if let Some(call) = ON_COPY.get() {
        call();
    }
    let origin = match all.stack_base {
        Some(base) => Origin {
            depth: base.abs_diff(stack_address()),
            callers: innermost_callers(),
        },
        None => Origin::default(),
    };
    lock(&all.origins).push(origin);
    Copy {
        all,
        origin: Some(origin),
    }
    .into_raw()
}

unsafe fn wake(copy: *const ()) {
    // SAFETY: the caller gives its waker up, so this is the last use of the pointer.
    unsafe {
        wake_by_ref(copy);
        discard(copy);
    }
}

unsafe fn wake_by_ref(copy: *const ()) {
    // SAFETY: the pointer came from `into_raw`, and its waker is alive.
    let copy = unsafe { &*copy.cast::<Copy>() };
    let target = if copy.origin.is_some() {
        &copy.all.counted
    } else {
        &copy.all.uncounted
    };
    target.wake_by_ref();
}

unsafe fn discard(copy: *const ()) {
    // SAFETY: the pointer came from `into_raw`, and its waker is being dropped.
    drop(unsafe { Box::from_raw(copy.cast::<Copy>().cast_mut()) });
}
