//! A network boundary that the test can hold open.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;

use super::Party;
use super::task::compared_text;
use crate::core::{Event, Run, WaitKind, Who};
use crate::diagnosis::{error_of, hopeless, last_words, name_of, resolve};
use crate::harness::lock;
use crate::hub::{Hub, Waiting};
use crate::ids::ActorId;
use crate::report::Fault;
use crate::search::Stage;
use crate::timeline::Note;

type Answerer<Req, Resp> = Arc<dyn Fn(Req) -> BoxFuture<'static, Resp> + Send + Sync>;

/// An answer, or else the function that will make it, with its argument.
type Settlement<Req, Resp> = Result<Resp, (Answerer<Req, Resp>, Req)>;

/// Stands in for a call that leaves the process, such as to a payment provider. The call waits for
/// the test's answer.
///
/// ```test_harness
/// use race_runtime::prelude::*;
///
/// #[race_test]
/// async fn the_job_asks_the_provider(race: Race, provider: Stub<u32, bool>) {
///     let own = provider.clone();
///     let job = race.spawn("job", async move |_| own.call(70).await);
///     let call = provider.called_by(&job).await;
///     assert_eq!(*call.request(), 70);
///     call.answer(true);
///     assert!(job.await);
/// }
/// ```
pub struct Stub<Req, Resp>(OpaqueStub<Req, Resp>);

/// What a [`Stub`] is when its requests are not `Debug`. `linearizable` can then only count them.
pub struct OpaqueStub<Req, Resp> {
    hub: Arc<Hub>,
    name: Arc<str>,
    calls: Arc<Mutex<Calls<Req, Resp>>>,
}

struct Calls<Req, Resp> {
    made: usize,
    open: BTreeMap<usize, Open<Req, Resp>>,
    answerer: Option<Answerer<Req, Resp>>,
    /// The parties that the test is waiting for a call from, for as long as it is.
    awaited: Vec<std::sync::Weak<Mutex<Who>>>,
}

struct Open<Req, Resp> {
    caller: Who,
    /// `None` once a `Call` has it.
    request: Option<Req>,
    response: Option<Resp>,
}

/// A call that has arrived at a [`Stub`], and waits for its answer.
#[must_use = "the caller waits until this is answered"]
pub struct Call<Req, Resp> {
    stub: Stub<Req, Resp>,
    id: usize,
    request: Req,
}

/// Takes a call out of the queue if its caller gives up.
struct Withdraw<'a, Req, Resp>(&'a OpaqueStub<Req, Resp>, usize);

impl<Req, Resp> Drop for Withdraw<'_, Req, Resp> {
    fn drop(&mut self) {
        let withdrawn = lock(&self.0.calls).open.remove(&self.1);
        drop(withdrawn);
    }
}

impl<Req, Resp> Stub<Req, Resp> {
    pub(super) fn new(hub: &Arc<Hub>, name: &str) -> Self {
        let calls = Calls {
            made: 0,
            open: BTreeMap::new(),
            answerer: None,
            awaited: Vec::new(),
        };
        Self(OpaqueStub {
            hub: hub.clone(),
            name: name.into(),
            calls: Arc::new(Mutex::new(calls)),
        })
    }

    /// Answers every call that the test is not waiting for with `reply`.
    pub fn answer_with<F: Future<Output = Resp> + Send + 'static>(
        &self,
        reply: impl Fn(Req) -> F + Send + Sync + 'static,
    ) {
        lock(&self.calls).answerer = Some(Arc::new(move |request| Box::pin(reply(request))));
        self.hub.signal(None);
    }

    /// How many calls have been made.
    pub fn calls(&self) -> usize {
        self.hub.handle(Event::SignalRead);
        lock(&self.calls).made
    }
}

impl<Req, Resp> Deref for Stub<Req, Resp> {
    type Target = OpaqueStub<Req, Resp>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<Req: fmt::Debug + Send + 'static, Resp: Send + 'static> Stub<Req, Resp> {
    /// The application's side: makes a call, and waits for its answer.
    pub async fn call(&self, request: Req) -> Resp {
        let text = compared_text(&self.hub, &request);
        self.call_as(request, text.unwrap_or_default()).await
    }
}

impl<Req: Send + 'static, Resp: Send + 'static> OpaqueStub<Req, Resp> {
    /// The application's side: makes a call, and waits for its answer.
    pub async fn call(&self, request: Req) -> Resp {
        self.call_as(request, "a request".into()).await
    }

    async fn call_as(&self, request: Req, text: String) -> Resp {
        let caller = self.hub.caller(&self.hub.run());
        let turn = self.hub.take_turn(self.name.clone(), Stage::Request).await;
        let id = {
            let mut calls = lock(&self.calls);
            calls.made += 1;
            let id = calls.made;
            calls.open.insert(
                id,
                Open {
                    caller,
                    request: Some(request),
                    response: None,
                },
            );
            id
        };
        let _withdraw = Withdraw(self, id);
        self.hub
            .run()
            .change(|run| run.note_request(self.name.clone(), text));
        self.hub.signal(Some(Note::CallsStub(self.name.clone())));
        let calls = self.calls.clone();
        let answered = self
            .hub
            .wait(WaitKind::Stub(self.name.clone()), move |run, _| {
                Ok(lock(&calls).settle(id, run))
            });
        let response = match answered.await {
            Ok(response) => response,
            Err((answerer, request)) => answerer(request).await,
        };
        if let Some(turn) = turn {
            self.hub.pass_answer(turn).await;
        }
        response
    }
}

impl<Req: Send + 'static, Resp: Send + 'static> Stub<Req, Resp> {
    /// Waits for the next call from `party`. Fails the test, with the party's own result, as soon
    /// as none can come.
    #[track_caller]
    pub fn called_by(&self, party: impl Party) -> Waiting<Call<Req, Resp>> {
        let stub = self.clone();
        let who = Arc::new(Mutex::new(party.who()));
        lock(&self.calls).awaited.push(Arc::downgrade(&who));
        let what = format!(
            "for {} to call `{}`",
            name_of(&self.hub.run(), &party.who()),
            self.name
        );
        let mut who = Some(who);
        let called = self
            .hub
            .wait(WaitKind::Observation(what), move |run, observed| {
                let Some(shared) = &who else { return Ok(None) };
                resolve(run, &mut lock(shared))?;
                let party = lock(shared).clone();
                let mut calls = lock(&stub.calls);
                let mut own = calls
                    .open
                    .iter_mut()
                    .filter(|(_, open)| run.acts_for(&party, &open.caller));
                if let Some((id, request)) =
                    own.find_map(|(id, open)| Some((*id, open.request.take()?)))
                {
                    who = None;
                    return Ok(Some(Call {
                        stub: stub.clone(),
                        id,
                        request,
                    }));
                }
                let Some(why) = hopeless(run, &party, observed) else {
                    return Ok(None);
                };
                Err(
                    Fault::expectation(format!("{why} without calling `{}`", stub.name))
                        .caused_by(error_of(run, &party))
                        .advise(last_words(run, &party)),
                )
            });
        // Other calls may have been kept for this wait.
        called.then_tell(Event::Signal {
            actor: ActorId::BODY,
            note: None,
        })
    }
}

impl<Req, Resp> Calls<Req, Resp> {
    fn settle(&mut self, id: usize, run: &Run) -> Option<Settlement<Req, Resp>> {
        let open = self.open.get_mut(&id)?;
        if let Some(response) = open.response.take() {
            return Some(Ok(response));
        }
        self.awaited.retain(|who| who.strong_count() > 0);
        let is_awaited = self
            .awaited
            .iter()
            .filter_map(std::sync::Weak::upgrade)
            .any(|who| run.acts_for(&lock(&who), &open.caller));
        Some(Err((
            self.answerer.clone().filter(|_| !is_awaited)?,
            open.request.take()?,
        )))
    }
}

impl<Req, Resp> Call<Req, Resp> {
    /// What the application asked.
    pub fn request(&self) -> &Req {
        &self.request
    }

    /// Lets the call return `response`.
    pub fn answer(self, response: Resp) {
        if let Some(open) = lock(&self.stub.calls).open.get_mut(&self.id) {
            open.response = Some(response);
        }
        self.stub
            .hub
            .signal(Some(Note::AnswersStub(self.stub.name.clone())));
    }
}

impl<Req, Resp> Clone for Stub<Req, Resp> {
    fn clone(&self) -> Self {
        Self(OpaqueStub {
            hub: self.hub.clone(),
            name: self.name.clone(),
            calls: self.calls.clone(),
        })
    }
}

impl<Req, Resp> fmt::Debug for Stub<Req, Resp> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<Req, Resp> fmt::Debug for OpaqueStub<Req, Resp> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stub").field(&self.name).finish()
    }
}

impl<Req: fmt::Debug, Resp> fmt::Debug for Call<Req, Resp> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.request).finish()
    }
}
