//! One client and its link: passes bytes both ways, and stops where the run says.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use super::port::Port;
use super::{Tap, marker};
use crate::engine::{Greeting, Link, Next, Pipes, Profile, Request, Role, Socket, Status, Wire};
use crate::error::{Error, Result};
use crate::sandbox::Disposal;
use crate::stage::{ConnId, Phase};
use crate::timeline::ActorId;

/// No more is read from one side while this much waits for the other.
const BACKLOG: usize = 256 << 10;

/// A connection's place in the run. Dropping it frees the link's locks, and only then leaves the run.
struct Tenancy {
    tap: Arc<Tap>,
    id: ConnId,
    link: Option<Link>,
    status: Status,
    reusable: bool,
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let (tap, now) = (&self.tap, self.tap.stage.state().phase != Phase::Over);
        if let Some(link) = self.link.take() {
            let disposal = match (self.reusable, now) {
                (false, _) => Disposal::Close,
                (true, true) => Disposal::Reuse,
                (true, false) => Disposal::ReuseLater,
            };
            tap.database.give_back(link, self.status, tap.backstop, disposal);
        }
        tap.stage.state().disconnect(self.id);
    }
}

pub(super) struct Relay {
    /// Before the tenancy, so that the link leaves this runtime before another can take it.
    server: Port,
    tenancy: Tenancy,
    wire: Box<dyn Wire>,
    /// The statement at the front, while it may not go.
    held: Option<Request>,
    /// The role of the last request sent.
    role: Role,
    /// The reply so far, while the client may not see it.
    withheld: Vec<u8>,
    /// What the run was last told.
    told: Option<Status>,
    client_gone: bool,
}

enum Pause {
    Done,
    /// Let the runtime turn this many times.
    Jitter(u32),
}

impl Relay {
    pub fn new(
        tap: Arc<Tap>,
        actor: ActorId,
        external: bool,
        profile: &Profile,
        greeting: &dyn Greeting,
        to_client: &mut Vec<u8>,
    ) -> Result<Self> {
        let id = tap.stage.state().connect(actor, external, greeting.alias());
        let status = Status { at_rest: true, ..Status::default() };
        let mut tenancy = Tenancy { tap: tap.clone(), id, link: None, status, reusable: !tap.habits.taints_sessions };
        let link = tenancy.link.insert(tap.link_for(id, profile)?);
        let (server, wire) = (Port::new(&link.socket)?, greeting.accept(to_client, link));
        let mut state = tap.stage.state();
        state.impatient |= link.user_timeouts.shortest().is_some_and(|own| own < tap.backstop);
        let is_over = state.phase == Phase::Over;
        let conn = state.conn(id);
        (conn.server_id, conn.server_fd) = (link.id, Some(server.fd().clone()));
        conn.alias = conn.alias.or(link.dialect.cancel_id(link));
        conn.cut |= is_over;
        drop(state);
        Ok(Self {
            server,
            tenancy,
            wire,
            held: None,
            role: Role::Internal,
            withheld: Vec::new(),
            told: None,
            client_gone: false,
        })
    }

    pub async fn run(mut self, mut client: Socket, mut port: Port) {
        let error = loop {
            match poll_fn(|cx| self.poll(&mut client, &mut port, cx)).await {
                Ok(Pause::Done) => return,
                Ok(Pause::Jitter(turns)) => {
                    for _ in 0..turns {
                        tokio::task::yield_now().await;
                    }
                }
                Err(error) => break error,
            }
        };
        self.tenancy.status.at_rest = false;
        let stage = self.tenancy.tap.stage.clone();
        if error.is_lost() {
            // The server may have said why it hung up, and the client should hear it.
            stage.cut_any.store(true, Ordering::Relaxed);
            client.outbox.append(&mut self.withheld);
            drop(self);
            let _ = poll_fn(|cx| port.poll_drain(&mut client, cx)).await;
        } else {
            stage.state().fail(error.into());
        }
    }

    /// Takes in what the server has sent. Says whether a statement has ended.
    fn pass_replies(&mut self, client: &mut Socket) -> Result<bool> {
        let Tenancy { tap, id, link: Some(link), .. } = &mut self.tenancy else { return Ok(false) };
        let pipes = &mut Pipes::between(client, &mut self.withheld, &mut link.socket);
        let Some(reply) = self.wire.replies(pipes)? else { return Ok(false) };
        if reply.resets_session {
            tap.restore(*id, link)?;
        }
        let mut state = tap.stage.state();
        self.told = Some(self.wire.status());
        state.set_status(*id, self.wire.status());
        state.finish(*id, self.role, reply);
        Ok(true)
    }

    fn poll(&mut self, client: &mut Socket, port: &mut Port, cx: &mut Context) -> Poll<Result<Pause>> {
        let (tap, id) = (self.tenancy.tap.clone(), self.tenancy.id);
        loop {
            let mut control = tap.stage.state().control(id, cx.waker());
            if control.frozen {
                return Poll::Pending;
            }
            if control.cut {
                return Poll::Ready(Ok(Pause::Done));
            }
            let server = &mut self.tenancy.link.as_mut().expect("the link stays until the drop").socket;
            let backlog = client.outbox.len() >= BACKLOG;
            let mut moved = !backlog && self.server.poll_fill(server, cx)?.is_ready();
            // A statement's text is needed whole, however long.
            let wanted =
                client.inbox.len() < BACKLOG || self.held.is_none() && !control.stopped && !self.tenancy.status.busy;
            if !self.client_gone
                && wanted
                && server.outbox.len() < BACKLOG
                && let Poll::Ready(read) = port.poll_fill(client, cx)
            {
                (moved, self.client_gone) = (true, read.is_err());
            }

            if !server.inbox.is_empty() && self.pass_replies(client)? {
                control = tap.stage.state().control(id, cx.waker());
                // The next statement of a pipeline may be one whose reply is hidden.
                if !control.stopped {
                    client.outbox.append(&mut self.withheld);
                }
            }
            let server = &mut self.tenancy.link.as_mut().expect("the link stays until the drop").socket;
            let pipes = &mut Pipes::between(client, &mut self.withheld, server);
            let mut jitter = 0;
            let mut has_new_owner = false;
            while !control.stopped && (self.held.is_some() || !pipes.from_client.is_empty()) {
                let fresh = self.held.is_none();
                let request =
                    match self.held.take().map_or_else(|| self.wire.advance(pipes), |held| Ok(Next::Request(held)))? {
                        Next::Request(request) => request,
                        Next::Wait => break,
                        Next::Quit => {
                            pipes.from_client.clear();
                            self.client_gone = true;
                            break;
                        }
                    };
                let mut state = tap.stage.state();
                if let Some(owner) = marker::read(&request.sql, &state) {
                    state.conn(id).owner = owner;
                    self.wire.answer(pipes, None);
                    has_new_owner = true;
                    continue;
                }
                if fresh
                    && request.role == Role::Step
                    && let Some(random) = &mut state.jitter
                {
                    jitter = [0, 0, 4, 16, 64].map(|most| random.u32(0..=most))[random.usize(..5)];
                }
                if jitter > 0 || !state.admit(id, &request) {
                    self.held = Some(request);
                    break;
                }
                control = state.control(id, cx.waker());
                drop(state);
                self.role = request.role;
                match tap.screen(&request, id, &mut self.tenancy.reusable) {
                    Ok(text) => self.wire.release(pipes, &request, text.as_deref()),
                    Err(error) => {
                        self.wire.answer(pipes, Some(&error.cause));
                        tap.stage.state().fail(error.into());
                    }
                }
            }
            let link = self.tenancy.link.as_mut().expect("the link stays until the drop");
            // The pool waits for the marker's answer, so the session is idle.
            if has_new_owner {
                tap.hand_session_over(id, link)?;
            }
            let server = &mut link.socket;

            let status = self.wire.status();
            self.tenancy.status = status;
            let hide_end = control.stopped || status.failing || control.stopping && status.busy && !status.uploading;
            let shown = if !hide_end { self.withheld.len() } else { self.withheld.len().saturating_sub(BACKLOG) };
            client.outbox.extend_from_slice(&self.withheld[..shown]);
            crate::engine::discard(&mut self.withheld, shown);
            let queued = client.outbox.len() + server.outbox.len();
            let mut tell = |status| {
                if self.told.replace(status) != Some(status) {
                    tap.stage.state().set_status(id, status);
                }
            };
            // Before the client hears it, and goes on to use another connection.
            if !status.busy {
                tell(status);
            }
            if self.client_gone || matches!(port.poll_drain(client, cx), Poll::Ready(Err(_))) {
                client.outbox.clear();
            }
            // While it is the client that holds a result up, the server is not at work.
            if status.busy {
                tell(Status { busy: client.outbox.len() < BACKLOG, ..status });
            }
            let is_sending = !server.outbox.is_empty();
            let _ = self.server.poll_drain(server, cx).map_err(Error::from)?;
            // A server on the same processor has often answered by now, which spares a turn of the runtime.
            moved |= is_sending && !backlog && server.fill()?;
            moved |= client.outbox.len() + server.outbox.len() < queued && queued >= BACKLOG;
            if moved || queued > 0 {
                tap.stage.stir();
            }

            if self.client_gone && self.held.is_none() && !control.stopped && server.outbox.is_empty() {
                if !status.busy {
                    return Poll::Ready(Ok(Pause::Done));
                }
                // As without the tap: the server finishes the statement, and then finds the client gone.
                if client.inbox.is_empty() {
                    self.tenancy.reusable = false;
                    let _ = rustix::net::shutdown(self.server.fd(), rustix::net::Shutdown::Write);
                }
            }
            if jitter > 0 {
                return Poll::Ready(Ok(Pause::Jitter(jitter)));
            }
            if !moved {
                return Poll::Pending;
            }
        }
    }
}
