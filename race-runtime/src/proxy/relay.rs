//! One client and its session: passes bytes both ways, and stops where the core says.
//!
//! Invariants:
//!
//! - The core hears that a statement has ended before the client can, and so before the client
//!   sends its next.
//! - A request that the core holds stays at the front of the client's bytes, and nothing passes it.
//! - When [`Relay::pump`] returns, nothing more can move until a socket is ready or the core's
//!   answer changes.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::marker;
use super::row_stop::RowStop;
use super::sessions::{Session, Sessions};
use crate::core::{Event, Flow};
use crate::engine::{Link, Next, Pipes, Request, Role, Socket, Status, Verb, Wire, discard};
use crate::error::Result;
use crate::ids::ConnId;
use crate::sys::poll::{Interest, stop_sending};
use crate::timeline::Reply;

/// No more is read from one side while this much waits for the other.
const BACKLOG: usize = 256 << 10;
/// A client writes a request up to this size at once, so whatever follows it is something else.
const ONE_WRITE: usize = 16 << 10;

/// What is known about one of a relay's two sockets.
#[derive(Default)]
pub(super) struct Side {
    /// It may have something to read.
    pub is_readable: bool,
    pub interest: Interest,
}

pub(super) struct Relay {
    id: ConnId,
    client: Socket,
    session: Session,
    wire: Box<dyn Wire>,
    pub client_side: Side,
    pub server_side: Side,
    /// The request at the front, which the core has been told of and has not let go.
    held: Option<Request>,
    /// The role of the last request sent.
    role: Role,
    /// The reply so far, while the client may not see it.
    withheld: Vec<u8>,
    /// What the core was last told.
    told: Option<Status>,
    /// How many bytes the client has sent since it last had nothing to wait for.
    request_bytes: usize,
    is_client_gone: bool,
    /// The client may have something new to do, or to send. Whoever asks clears it.
    pub has_moved_client: bool,
    /// The run's, if it has one, and whether it is set for this relay's statement.
    row_stop: Option<Arc<RowStop>>,
    is_stop_armed: bool,
}

#[derive(PartialEq)]
pub(super) enum Pumped {
    Open,
    Done,
}

/// Reads once if there may be anything. Says whether there was.
fn fill(socket: &mut Socket, side: &mut Side) -> std::io::Result<bool> {
    if !side.is_readable {
        return Ok(false);
    }
    let before = socket.inbox.len();
    let has_come = socket.fill()?;
    // Reading again only to hear that there is nothing would double the system calls.
    side.is_readable = has_come && !socket.is_emptied_by(socket.inbox.len() - before);
    Ok(has_come)
}

impl Relay {
    pub fn new(
        id: ConnId,
        client: Socket,
        session: Session,
        wire: Box<dyn Wire>,
        row_stop: Option<Arc<RowStop>>,
    ) -> Self {
        Self {
            id,
            client,
            session,
            wire,
            client_side: Side::default(),
            server_side: Side::default(),
            held: None,
            role: Role::Internal,
            withheld: Vec::new(),
            told: None,
            request_bytes: 0,
            is_client_gone: false,
            has_moved_client: false,
            row_stop,
            is_stop_armed: false,
        }
    }

    pub fn client_fd(&self) -> BorrowedFd<'_> {
        self.client.as_fd()
    }

    pub fn server_fd(&self) -> BorrowedFd<'_> {
        self.session.link.socket.as_fd()
    }

    pub fn idle_link(&mut self) -> Option<&mut Link> {
        let link = &mut self.session.link;
        (self.wire.status().at_rest && link.socket.outbox.is_empty()).then_some(link)
    }

    pub fn is_client_gone(&self) -> bool {
        self.is_client_gone
    }

    /// Frees the session's locks, and only then leaves the run. Gives the client, with all that the
    /// server has said.
    pub fn close(mut self, sessions: &Sessions) -> Socket {
        sessions.close(self.session);
        sessions.hub.handle(Event::Disconnected { conn: self.id });
        self.client.outbox.append(&mut self.withheld);
        self.client
    }

    /// Has the server send the notifications that it owes. Says whether there were any.
    pub fn collect_notifications(&mut self) -> bool {
        let link = &mut self.session.link;
        if !self.session.status.at_rest
            || self.session.status.in_transaction
            || !link.socket.outbox.is_empty()
        {
            return false;
        }
        // A link that has broken is found by the next read.
        self.server_side.is_readable |= link.dialect.collect_notifications(link).is_err();
        self.server_side.is_readable || !link.socket.inbox.is_empty()
    }

    pub fn pump(&mut self, sessions: &Sessions) -> Result<Pumped> {
        self.pump_until_still(sessions)
            .inspect_err(|_| self.session.status.at_rest = false)
    }

    fn pump_until_still(&mut self, sessions: &Sessions) -> Result<Pumped> {
        loop {
            let mut flow = sessions.hub.run().flow(self.id);
            match flow {
                Flow::Cut => return Ok(Pumped::Done),
                Flow::Frozen => {
                    self.client_side.interest = Interest::NONE;
                    self.server_side.interest = Interest::NONE;
                    return Ok(Pumped::Open);
                }
                _ => {}
            }
            let mut has_moved = self.may_read_server()
                && fill(&mut self.session.link.socket, &mut self.server_side)?;
            has_moved |= self.may_read_client(flow) && self.read_client(sessions, flow);
            if !self.session.link.socket.inbox.is_empty() {
                flow = self.pass_replies(sessions, flow)?;
            }
            if let Flow::Abort(verb) = flow {
                flow = self.abort(sessions, verb)?;
            }
            if flow == Flow::Cut {
                return Ok(Pumped::Done);
            }
            self.set_row_stop(sessions)?;
            self.commit_if_due(flow);
            flow = self.pass_requests(sessions, flow)?;
            has_moved |= self.write(sessions, flow)?;

            if self.is_client_gone && self.has_nothing_to_send(flow) {
                if !self.session.status.busy {
                    return Ok(Pumped::Done);
                }
                // As without the proxy: the server finishes the statement, and then finds the
                // client gone.
                if self.client.inbox.is_empty() {
                    self.session.is_reusable = false;
                    stop_sending(self.server_fd());
                }
            }
            let has_more = self.may_read_server() && self.server_side.is_readable
                || self.may_read_client(flow) && self.client_side.is_readable
                || has_moved && self.has_unread_input();
            if !has_more {
                self.has_moved_client |= !self.client_side.interest.read
                    || !self.server_side.interest.read
                    || self.request_bytes >= ONE_WRITE;
                self.client_side.interest = Interest {
                    read: self.may_read_client(flow),
                    write: !self.client.outbox.is_empty(),
                };
                self.server_side.interest.read = self.may_read_server();
                return Ok(Pumped::Open);
            }
        }
    }

    /// One pass handles one reply, and a pipeline may have brought several.
    fn has_unread_input(&self) -> bool {
        !self.session.link.socket.inbox.is_empty()
            || self.held.is_none() && !self.client.inbox.is_empty()
    }

    fn may_read_server(&self) -> bool {
        self.client.outbox.len() < BACKLOG
    }

    fn may_read_client(&self, flow: Flow) -> bool {
        // A statement's text is needed whole, however long.
        let has_room = self.client.inbox.len() < BACKLOG || !self.is_client_waiting(flow);
        !self.is_client_gone && has_room && self.session.link.socket.outbox.len() < BACKLOG
    }

    fn is_client_waiting(&self, flow: Flow) -> bool {
        self.held.is_some() || flow == Flow::Paused || self.session.status.busy
    }

    fn has_nothing_to_send(&self, flow: Flow) -> bool {
        self.held.is_none()
            && flow != Flow::Paused
            && !self.session.status.defers_commit
            && self.session.link.socket.outbox.is_empty()
    }

    fn read_client(&mut self, sessions: &Sessions, flow: Flow) -> bool {
        let is_waiting = self.is_client_waiting(flow) && !self.session.status.uploading;
        if !is_waiting {
            self.request_bytes = 0;
        }
        let before = self.client.inbox.len();
        match fill(&mut self.client, &mut self.client_side) {
            Ok(false) => return false,
            Ok(true) => {}
            Err(_) => self.is_client_gone = true,
        }
        if is_waiting && (self.is_client_gone || self.request_bytes < ONE_WRITE) {
            sessions.hub.handle(Event::Abandoned { conn: self.id });
        }
        self.request_bytes += self.client.inbox.len() - before;
        true
    }

    fn pass_replies(&mut self, sessions: &Sessions, flow: Flow) -> Result<Flow> {
        let link = &mut self.session.link;
        let pipes = &mut Pipes::between(&mut self.client, &mut self.withheld, &mut link.socket);
        let reply = self.wire.replies(pipes)?;
        for notification in self.wire.take_notifications() {
            sessions.hub.handle(Event::Notified {
                conn: self.id,
                notification,
            });
        }
        let Some(reply) = reply else {
            return Ok(flow);
        };
        if reply.resets_session {
            sessions.restore(self.id, link)?;
        }
        Ok(self.tell_reply(sessions, reply))
    }

    fn tell_reply(&mut self, sessions: &Sessions, reply: Reply) -> Flow {
        let status = self.wire.status();
        self.told = Some(status);
        let mut run = sessions.hub.run();
        run.handle(Event::StatusChanged {
            conn: self.id,
            status,
        });
        run.handle(Event::Replied {
            conn: self.id,
            role: self.role,
            reply,
        });
        let flow = run.flow(self.id);
        // The next statement of a pipeline may be one whose reply is hidden.
        if flow == Flow::Open && !status.defers_commit {
            self.client.outbox.append(&mut self.withheld);
        }
        flow
    }

    /// Arms the run's stop between rows, or lets it go, if the core now says so.
    fn set_row_stop(&mut self, sessions: &Sessions) -> Result<()> {
        let Some(stop) = &self.row_stop else {
            return Ok(());
        };
        let rows = sessions.hub.run().sending(self.id).row_stop;
        match (rows, self.is_stop_armed) {
            (Some(rows), false) => stop.arm(self.session.link.id, rows)?,
            (None, true) => stop.release()?,
            _ => return Ok(()),
        }
        self.is_stop_armed = rows.is_some();
        let holder = rows.map(|_| stop.holder());
        sessions.hub.handle(Event::RowStop { holder });
        Ok(())
    }

    fn commit_if_due(&mut self, flow: Flow) {
        let status = self.wire.status();
        if status.defers_commit && !status.busy && matches!(flow, Flow::Open | Flow::HoldReply) {
            let link = &mut self.session.link;
            let pipes = &mut Pipes::between(&mut self.client, &mut self.withheld, &mut link.socket);
            self.wire.commit(pipes);
        }
    }

    /// Fails the transaction, once the server has answered what came before in a pipeline.
    fn abort(&mut self, sessions: &Sessions, verb: Verb) -> Result<Flow> {
        if self.wire.status().busy {
            return Ok(Flow::Abort(verb));
        }
        let link = &mut self.session.link;
        match link.execute(self.wire.abort_sql(verb)) {
            Err(error) if error.sql().is_none() => return Err(error),
            _ => {}
        }
        let request = self.held.take();
        match &request {
            Some(request) => self.role = request.role,
            None => self.withheld.clear(),
        }
        let pipes = &mut Pipes::between(&mut self.client, &mut self.withheld, &mut link.socket);
        let reply = Reply {
            error: Some(self.wire.abort(pipes, verb, request.is_some())),
            is_injected: true,
            ..Reply::default()
        };
        Ok(self.tell_reply(sessions, reply))
    }

    fn pass_requests(&mut self, sessions: &Sessions, mut flow: Flow) -> Result<Flow> {
        let mut has_new_owner = false;
        while matches!(flow, Flow::Open | Flow::HoldReply) {
            if let Some(request) = &self.held {
                sessions.set_time(self.id, request, &mut self.session.link)?;
            }
            let pipes = &mut Pipes::between(
                &mut self.client,
                &mut self.withheld,
                &mut self.session.link.socket,
            );
            if let Some(request) = self.held.take() {
                self.role = request.role;
                match sessions.vet(&request, self.id, &mut self.session.is_reusable) {
                    Ok(text) => {
                        let is_step = matches!(request.role, Role::Step | Role::Continuation);
                        let sending = sessions.hub.run().sending(self.id);
                        if let Some(verb) = sending.deferred.filter(|_| is_step) {
                            self.wire.defer_commit(pipes, verb);
                        }
                        let is_plain = sending.is_plain && self.session.is_reusable;
                        self.wire.use_descriptions(
                            self.session.descriptions.clone().filter(|_| is_plain),
                        );
                        self.wire.release(pipes, &request, text.as_deref());
                    }
                    Err(error) => {
                        self.wire.answer(pipes, Some(&error.cause));
                        sessions.hub.fail(error);
                    }
                }
            }
            if pipes.from_client.is_empty() {
                break;
            }
            let request = match self.wire.advance(pipes)? {
                Next::Request(request) => request,
                Next::Wait => break,
                Next::Quit => {
                    pipes.from_client.clear();
                    self.is_client_gone = true;
                    break;
                }
            };
            let mut run = sessions.hub.run();
            if let Some(owner) = marker::read(&request.sql, &run) {
                run.handle(Event::Assigned {
                    conn: self.id,
                    owner,
                });
                self.wire.answer(pipes, None);
                has_new_owner = true;
                continue;
            }
            run.handle(Event::Requested {
                conn: self.id,
                request: request.clone(),
            });
            flow = run.flow(self.id);
            self.held = Some(request);
        }
        // The pool waits for the marker's answer, so the session is idle.
        if has_new_owner {
            sessions.hand_session_over(self.id, &mut self.session.link)?;
        }
        Ok(flow)
    }

    /// Writes what each side may have. Says whether that has made room.
    fn write(&mut self, sessions: &Sessions, flow: Flow) -> Result<bool> {
        let status = self.wire.status();
        self.session.status = status;
        let hides_end = match flow {
            _ if status.defers_commit => true,
            // A client that prepares several statements at once gets their answers together, or the
            // machine's speed would decide which it goes on with first.
            _ if status.busy && self.role == Role::Preparation => true,
            Flow::Open | Flow::HoldRequest => status.failing,
            Flow::HoldReply => status.failing || status.busy && !status.uploading,
            Flow::Paused | Flow::Abort(_) | Flow::Frozen | Flow::Cut => true,
        };
        let shown = if hides_end {
            self.withheld.len().saturating_sub(BACKLOG)
        } else {
            self.withheld.len()
        };
        self.client
            .outbox
            .extend_from_slice(&self.withheld[..shown]);
        discard(&mut self.withheld, shown);

        let queued = self.queued();
        if !status.busy {
            self.tell(sessions, status);
        }
        self.has_moved_client |= self.is_client_gone || !self.client.outbox.is_empty();
        if self.is_client_gone || !self.client.outbox.is_empty() && self.client.drain().is_err() {
            self.client.outbox.clear();
        }
        // While it is the client that holds a result up, the server is not at work.
        if status.busy {
            self.tell(
                sessions,
                Status {
                    busy: self.may_read_server(),
                    ..status
                },
            );
        }
        let server = &mut self.session.link.socket;
        if !server.outbox.is_empty() || self.server_side.interest.write {
            self.server_side.interest.write = !server.drain()?;
            // A server on the same processor has often answered by now.
            self.server_side.is_readable = true;
        }
        Ok(self.queued() < queued)
    }

    fn queued(&self) -> usize {
        self.client.outbox.len() + self.session.link.socket.outbox.len()
    }

    fn tell(&mut self, sessions: &Sessions, status: Status) {
        if self.told.replace(status) != Some(status) {
            sessions.hub.handle(Event::StatusChanged {
                conn: self.id,
                status,
            });
        }
    }
}
