//! Stands in for the executor, the proxy and the server, so that the core can be tested alone.
//!
//! What is under way at once happens in a seeded order, with seeded amounts of time and noise in
//! between.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::engine::{
    Blocking, Catalog, Execution, Level, Link, Meaning, Opaque, Queueing, Request, Role, Routines,
    Schema, Snapshot, Status, StepKind, TableAccess, Understand,
};
use crate::ids::RuntimeId;
use crate::search::Footprint;
use crate::search::toy::{Op, Toy};
use crate::timeline::{End, Lock, Params, Reply, Side};

/// What is still to happen for a client.
#[derive(Clone, Copy, PartialEq)]
enum Due {
    /// It goes on to its next statement, or ends.
    Continue,
    /// Its statement reaches the server.
    Execute,
    /// The server's answer reaches the proxy.
    Answer,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Asleep,
    /// The proxy holds its statement, or that statement's answer.
    Held,
    Paused,
    Sent,
    Ended,
}

struct Client {
    actor: ActorId,
    task: TaskId,
    conn: ConnId,
    state: State,
    /// How many of its statements have been answered.
    answered: usize,
    has_slept: bool,
    polls: u64,
}

/// The actors' programs, and whether each sleeps before every statement.
#[derive(Debug)]
pub(super) struct Cast {
    pub programs: Vec<Vec<Op>>,
    pub sleepers: Vec<bool>,
}

pub(super) struct Model<'a> {
    pub run: Run,
    pub server: Toy<'a>,
    cast: &'a Cast,
    clients: Vec<Client>,
    due: Vec<(usize, Due)>,
    random: fastrand::Rng,
    now: Duration,
}

/// Every statement of the model is in a transaction, so none has its commit deferred.
struct Reader;

impl Understand for Reader {
    fn routines(&self, _: &mut Link) -> crate::error::Result<Routines> {
        unreachable!("the model has no link")
    }

    fn default_level(&self, _: &mut Link) -> crate::error::Result<Level> {
        unreachable!("the model has no link")
    }

    fn catalog(&self, _: &mut Link) -> crate::error::Result<Catalog> {
        unreachable!("the model has no link")
    }

    fn meaning(&self, _: &str, _: &Routines) -> Meaning {
        Meaning::default()
    }

    fn classify(&self, sql: &str, _: bool) -> StepKind {
        match sql {
            "BEGIN" => StepKind::Private,
            "COMMIT" => StepKind::Ending,
            _ => StepKind::Query,
        }
    }

    fn access(&self, execution: &Execution, _: &Catalog) -> Result<TableAccess, Opaque> {
        let mut all = (0..3).flat_map(|table| [Op::Read, Op::Lock, Op::Write].map(|op| op(table)));
        let op = all.find(|op| *sql(*op) == *execution.sql).unwrap();
        Ok(TableAccess {
            touched: op.touched(),
            snapshot: Snapshot::Yes,
            queueing: match op.touched().exclusive_locks().next() {
                Some(lock) => Queueing::Sole(lock),
                None => Queueing::Other,
            },
        })
    }
}

fn sql(op: Op) -> Arc<str> {
    let name = |table: u64| ["apples", "pears", "plums"][table as usize];
    match op {
        Op::Begin => "BEGIN".into(),
        Op::Read(table) => format!("SELECT FROM {}", name(table)).into(),
        Op::Lock(table) => format!("SELECT FROM {} FOR UPDATE", name(table)).into(),
        Op::Write(table) => format!("UPDATE {}", name(table)).into(),
        Op::Commit => "COMMIT".into(),
    }
}

impl<'a> Model<'a> {
    pub fn new(cast: &'a Cast, scheduling: Scheduling, lessons: Lessons, seed: u64) -> Self {
        let config = Config {
            syntax: crate::sql::tests::DOLLARS,
            reader: &Reader,
            pool_size: 8,
            timeout: Duration::from_secs(10),
            is_multi_thread: false,
            has_outcome: false,
        };
        let mut model = Self {
            run: Run::new(config, scheduling, lessons),
            server: Toy::new(&cast.programs),
            cast,
            clients: Vec::new(),
            due: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
        };
        for at in 0..cast.programs.len() {
            let actor = model
                .run
                .add_actor(&format!("actor {at}"), ActorKind::Application);
            let task = model.run.add_task(actor, TaskKind::Foreground);
            let conn = model.run.add_connection(actor, Origin::Pool);
            model.tell(Event::Linked {
                conn,
                server_id: at as u64,
                alias: None,
            });
            model.tell(Event::StatusChanged {
                conn,
                status: Status::default(),
            });
            model.clients.push(Client {
                actor,
                task,
                conn,
                state: State::Running,
                answered: 0,
                has_slept: false,
                polls: 0,
            });
            model.due.push((at, Due::Continue));
        }
        model
    }

    pub fn pause(&mut self, at: usize, side: Side, pattern: &str) -> PauseId {
        self.run.add_pause(
            self.clients[at].actor,
            Stop {
                side,
                pattern: pattern.into(),
                nth: 1,
            },
            Location::caller(),
        )
    }

    /// Goes on until the run has finished, has halted, or cannot go on.
    pub fn play(&mut self) -> Next {
        loop {
            while !self.due.is_empty() {
                self.make_noise();
                let (at, due) = self.due.swap_remove(self.random.usize(..self.due.len()));
                match due {
                    Due::Continue => self.go_on(at),
                    Due::Execute => self.execute(at),
                    Due::Answer => self.answer(at),
                }
            }
            if self.run.halted_by().is_some() {
                return Next::Go;
            }
            self.report_locks();
            if let Some(end) = self.rest() {
                return end;
            }
        }
    }

    pub fn tell(&mut self, event: Event) {
        let commands = self.run.handle(event);
        self.obey(commands);
    }

    fn obey(&mut self, commands: Vec<Command>) {
        for command in commands {
            if let Command::Relay(conn) = command {
                self.relay(
                    self.clients
                        .iter()
                        .position(|client| client.conn == conn)
                        .unwrap(),
                );
            }
        }
    }

    fn make_noise(&mut self) {
        self.now += Duration::from_millis(self.random.u64(..2000));
        match self.random.u8(..6) {
            0 => self.report_locks(),
            1 => self.tell(Event::Tick),
            2 => self.tell(Event::Round { is_quiet: false }),
            _ => {}
        }
    }

    fn go_on(&mut self, at: usize) {
        let client = &mut self.clients[at];
        client.polls += 1;
        let Some(op) = self.cast.programs[at].get(client.answered) else {
            client.state = State::Ended;
            let task = client.task;
            self.tell(Event::TaskEnded {
                task,
                end: End::Finished(String::new()),
            });
            if self
                .clients
                .iter()
                .all(|client| client.state == State::Ended)
            {
                self.tell(Event::TaskEnded {
                    task: TaskId::BODY,
                    end: End::Finished(String::new()),
                });
            }
            return;
        };
        if self.cast.sleepers[at] && !std::mem::replace(&mut client.has_slept, true) {
            client.state = State::Asleep;
            return;
        }
        client.has_slept = false;
        client.state = State::Held;
        let conn = client.conn;
        let request = Request {
            sql: sql(*op),
            params: Params::default(),
            role: Role::Step,
            has_text: true,
        };
        self.tell(Event::Requested { conn, request });
        self.relay(at);
    }

    fn relay(&mut self, at: usize) {
        let client = &mut self.clients[at];
        let conn = client.conn;
        match (client.state, self.run.flow(conn)) {
            (State::Held, Flow::Open | Flow::HoldReply) => {
                client.state = State::Sent;
                let status = Status {
                    busy: true,
                    in_transaction: client.answered > 0,
                    ..Status::default()
                };
                self.tell(Event::StatusChanged { conn, status });
                self.due.push((at, Due::Execute));
            }
            (State::Paused, Flow::Open) => {
                client.state = State::Running;
                self.due.push((at, Due::Continue));
            }
            _ => {}
        }
    }

    fn execute(&mut self, at: usize) {
        let before: Vec<_> = self.server.actors.iter().map(|actor| actor.at).collect();
        self.server.step(at, &mut Footprint::default());
        let finished =
            (0..before.len()).filter(|other| self.server.actors[*other].at > before[*other]);
        self.due.extend(finished.map(|other| (other, Due::Answer)));
    }

    fn answer(&mut self, at: usize) {
        let client = &mut self.clients[at];
        client.answered += 1;
        client.state = State::Paused;
        let conn = client.conn;
        let status = Status {
            in_transaction: client.answered < self.cast.programs[at].len(),
            at_rest: true,
            ..Status::default()
        };
        self.tell(Event::StatusChanged { conn, status });
        self.tell(Event::Replied {
            conn,
            role: Role::Step,
            reply: Reply {
                changed: Some(1),
                ..Reply::default()
            },
        });
        self.relay(at);
    }

    /// The table that a client in the server's queue waits for.
    fn wanted(&self, at: usize) -> Option<u64> {
        match self.cast.programs[at].get(self.server.actors[at].at) {
            Some(Op::Lock(table) | Op::Write(table)) if self.server.queue.contains(&at) => {
                Some(*table)
            }
            _ => None,
        }
    }

    fn report_locks(&mut self) {
        let blocking = |at: usize| {
            let table = self.wanted(at)?;
            let holders = (0..self.clients.len())
                .filter(|other| self.server.actors[*other].has_locked(table));
            Some(Blocking {
                waiter: at as u64,
                lock: Lock::Row,
                holders: holders.map(|other| other as u64).collect(),
                ahead: Vec::new(),
            })
        };
        let blocking = (0..self.clients.len()).filter_map(blocking).collect();
        let traffic = self.run.connections().traffic();
        self.tell(Event::LocksSeen {
            blocking,
            traffic,
            newest_wait: self.run.waits().newest(),
        });
    }

    fn runtimes(&self) -> Vec<RuntimeState> {
        let alive = self
            .clients
            .iter()
            .enumerate()
            .filter(|(_, client)| client.state != State::Ended);
        let state = |(at, client): (usize, &Client)| RuntimeState {
            id: RuntimeId::new(at + 1),
            actor: client.actor,
            is_background: false,
            helpers: 0,
            blocking: 0,
            tasks: vec![TaskState {
                id: client.task,
                polls: client.polls,
                wakers: 1,
                timers: Vec::from_iter((client.state == State::Asleep).then_some(1)),
                site: u64::from(client.state == State::Asleep),
            }],
        };
        alive.map(state).collect()
    }

    fn rest(&mut self) -> Option<Next> {
        let rest = Rest {
            now: self.now,
            runtimes: self.runtimes(),
            outside: Some(Outside::default()),
            real_timers: Some(RealTimers::default()),
            ..Rest::default()
        };
        let next = self.run.decide(&rest);
        let commands = self.run.take_commands();
        self.obey(commands);
        match next {
            Next::Go => {}
            Next::Ask(Question::Schema) => self.tell(Event::Answered(Answer::Schema(
                Schema::empty(&Reader).into(),
            ))),
            Next::Skip { runtime, .. } => {
                let at = runtime.index() - 1;
                if self.clients[at].state != State::Asleep {
                    self.tell(Event::Skipped {
                        runtime,
                        by: None,
                        woken: Vec::new(),
                    });
                    return None;
                }
                self.clients[at].state = State::Running;
                self.due.push((at, Due::Continue));
                self.tell(Event::Skipped {
                    runtime,
                    by: Some(Duration::from_secs(30)),
                    woken: vec![TaskState {
                        id: self.clients[at].task,
                        polls: 0,
                        wakers: 0,
                        timers: Vec::new(),
                        site: 0,
                    }],
                });
            }
            end => return Some(end),
        }
        None
    }

    pub fn conclude(mut self) -> Outcome {
        self.run.handle(Event::Closed);
        self.run.conclude()
    }
}
