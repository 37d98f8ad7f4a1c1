//! All the runtimes of a run, and which of them each task is on.
//!
//! The body has one. Each task of an actor has another, so that skipping its sleep moves no other
//! task's clock.

use std::sync::Arc;
use std::time::Duration;

use super::runtime::{Flavor, Runtime};
use super::senders;
use super::task::{self, NewTask, Task};
use crate::core::{Command, Event, RuntimeState, TaskKind, Usage};
use crate::error::{Error, Result};
use crate::hub::Hub;
use crate::ids::{ActorId, RuntimeId};
use crate::proxy::Proxy;

/// An actor with more tasks than this at once has several on a runtime.
const MAX_FOR_ONE_ACTOR: usize = 32;

/// Invariant: the body's runtime comes first, and the others in the order of their ids.
pub(super) struct Runtimes<'a> {
    hub: Arc<Hub>,
    all: Vec<Runtime<'a>>,
    made: usize,
    /// That of the actors' runtimes.
    flavor: Flavor,
    /// How far the test's `Clock` has been advanced.
    advanced: Duration,
}

fn cannot_start(error: std::io::Error) -> Error {
    Error::new(format!("cannot start a runtime for the test: {error}"))
}

impl<'a> Runtimes<'a> {
    pub fn new(hub: &Arc<Hub>, body: NewTask<'a>) -> Result<Self> {
        let run = hub.run();
        let flavor = if run.config().is_multi_thread {
            Flavor::MultiThread
        } else if run.has_explorer() {
            Flavor::Paused
        } else {
            Flavor::RealTime
        };
        drop(run);
        let own_flavor = if flavor == Flavor::Paused {
            Flavor::RealTime
        } else {
            flavor
        };
        let mut runtime =
            Runtime::new(hub, RuntimeId::BODY, ActorId::BODY, own_flavor).map_err(cannot_start)?;
        runtime.tasks.push(Task::new(body, hub));
        Ok(Self {
            hub: hub.clone(),
            all: vec![runtime],
            made: 1,
            flavor,
            advanced: Duration::ZERO,
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Runtime<'a>> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Runtime<'a>> {
        self.all.iter_mut()
    }

    pub fn get(&mut self, id: RuntimeId) -> Option<&mut Runtime<'a>> {
        let at = self.all.binary_search_by_key(&id, Runtime::id).ok()?;
        Some(&mut self.all[at])
    }

    pub fn have_work(&self) -> bool {
        self.all.iter().any(Runtime::has_work)
    }

    pub fn states(&self) -> Vec<RuntimeState> {
        self.all
            .iter()
            .filter(|runtime| !runtime.tag.is_shut_out())
            .filter_map(Runtime::state)
            .collect()
    }

    /// Gives each runtime that has work one turn. Says whether any task was polled.
    pub fn turn(&mut self, proxy: &Proxy) -> bool {
        self.obey(proxy);
        let mut has_polled = false;
        let mut at = 0;
        while let Some(runtime) = self.all.get_mut(at) {
            let id = runtime.id();
            if runtime.has_work() {
                has_polled |= senders::turn(runtime, &self.hub, proxy);
                self.obey(proxy);
            }
            at = self.all.partition_point(|runtime| runtime.id() <= id);
        }
        has_polled
    }

    /// Takes the new tasks on, and does what the core has asked.
    fn obey(&mut self, proxy: &Proxy) {
        for new in task::take_new() {
            self.adopt(new);
        }
        let commands = self.hub.run().take_due_commands();
        for command in commands {
            match command {
                Command::Cancel(task) => {
                    for runtime in self
                        .all
                        .iter_mut()
                        .filter(|runtime| runtime.tasks.iter().any(|own| own.id == task))
                    {
                        runtime.cancel(|id| id == task);
                    }
                }
                Command::Kill(actor) => {
                    for runtime in self.all.iter_mut().filter(|runtime| runtime.actor == actor) {
                        runtime.crash();
                    }
                }
                Command::Advance(by) => {
                    self.advanced += by;
                    for runtime in self
                        .all
                        .iter_mut()
                        .filter(|runtime| runtime.flavor != Flavor::MultiThread)
                    {
                        runtime.advance(by);
                    }
                }
                Command::MoveSqlTime(actor, by) => match proxy.sessions.advance_sql_time(by) {
                    Ok(true) => self.hub.handle(Event::SqlTimeMoved { actor, by }),
                    Ok(false) => {}
                    Err(error) => self.hub.fail(error),
                },
                Command::Wake(_) | Command::Relay(_) | Command::TestConnections => {
                    unreachable!("the hub keeps these from the executor")
                }
            }
        }
        self.remove_crashed();
    }

    /// A crashed actor's runtime stays for as long as another actor uses a socket that it opened.
    fn remove_crashed(&mut self) {
        let is_needed = |runtime: &Runtime| {
            let run = self.hub.run();
            let mut opened = run
                .connections()
                .all()
                .filter(|conn| conn.opener() == Some(runtime.id()));
            opened.any(|conn| {
                conn.owner().usage != Usage::Unknown && conn.owner().actor != runtime.actor
            })
        };
        for runtime in self.all.extract_if(.., |runtime| {
            runtime.tag.is_shut_out() && !is_needed(runtime)
        }) {
            self.hub.handle(Event::RuntimeGone {
                runtime: runtime.id(),
            });
            runtime.shut_down();
        }
    }

    fn adopt(&mut self, new: NewTask<'a>) {
        let run = self.hub.run();
        let actor = run.actors().task(new.id).actor();
        let is_background = run.actors().task(new.id).kind() == TaskKind::Background;
        drop(run);
        let at = self
            .runtime_for(actor, is_background)
            .unwrap_or_else(|error| {
                self.hub.fail(error);
                0
            });
        self.all[at].tasks.push(Task::new(new, &self.hub));
    }

    fn runtime_for(&mut self, actor: ActorId, is_background: bool) -> Result<usize> {
        if self.flavor == Flavor::MultiThread {
            return Ok(0);
        }
        let fits = |at: &usize| {
            let runtime = &self.all[*at];
            runtime.actor == actor
                && runtime.is_background == is_background
                && !runtime.tag.is_shut_out()
        };
        let own: Vec<_> = (0..self.all.len()).filter(fits).collect();
        let least_used = own
            .iter()
            .copied()
            .min_by_key(|at| self.all[*at].tasks.len());
        if let Some(at) =
            least_used.filter(|at| self.all[*at].tasks.is_empty() || own.len() == MAX_FOR_ONE_ACTOR)
        {
            return Ok(at);
        }
        let mut runtime = Runtime::new(&self.hub, RuntimeId::new(self.made), actor, self.flavor)
            .map_err(cannot_start)?;
        self.made += 1;
        runtime.is_background = is_background;
        if !self.advanced.is_zero() {
            runtime.advance(self.advanced);
        }
        self.all.push(runtime);
        Ok(self.all.len() - 1)
    }

    pub fn shut_down(mut self, proxy: &Proxy) {
        self.obey(proxy);
        while let Some(runtime) = self.all.pop() {
            runtime.shut_down();
        }
    }
}
