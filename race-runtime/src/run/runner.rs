//! Gives each run of one test a clean database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::changed_rows::Left;
use super::changes::Changes;
use super::crew::{Crew, Job};
use super::{Guarding, Plan, Record, Rerun, Variant, Venue, perform};
use crate::core::{Lessons, Order, Scheduling, Void};
use crate::error::{Error, Result};
use crate::exec::Sourcing;
use crate::ids::Pair;
use crate::proxy::{Guards, ListenerLease};
use crate::report::{self, Blame, ChangedTable, Story};
use crate::sandbox::{Clean, Database, LateClock, Sandbox};
use crate::settings;
use crate::sys::threads::Lineage;

/// `prepare` runs migrations, which the test's timeout is not meant for.
const PREPARE: Duration = Duration::from_secs(600);
/// Code that waits in a new place each time would otherwise give lessons without end.
const MAX_VOID_RUNS: u32 = 2000;

const WAITED_FOR_ANOTHER: &str = "Meanwhile another test of this process could not start, because \
     one of the two needs the server to itself. If this test waits for that one, neither can go \
     on: make them separate tests.";

pub(crate) struct Runner<'a> {
    pub plan: Plan<'a>,
    pub sandbox: Sandbox,
    pub crew: Option<Arc<Crew>>,
    listener: Option<ListenerLease>,
    lineage: Lineage,
    pub variant: Variant,
    pub lessons: Lessons,
    changes: Option<Changes>,
    /// How often the body has run, void runs apart.
    pub runs: u64,
    void_runs: u32,
    /// The run that has left the database as it is.
    latest: Option<Arc<Rerun>>,
}

impl<'a> Runner<'a> {
    pub fn new(plan: Plan<'a>, sandbox: Sandbox) -> Self {
        Self {
            plan,
            sandbox,
            crew: None,
            listener: None,
            lineage: Lineage::begin(),
            variant: Variant {
                guarding: Guarding::Find(plan.guards.into()),
                pair: Pair::default(),
            },
            lessons: Lessons::default(),
            changes: plan.linearizable.map(Changes::new),
            runs: 0,
            void_runs: 0,
            latest: None,
        }
    }

    /// A database as each run finds it.
    pub fn clean(&mut self) -> Result<Clean> {
        self.latest = None;
        self.sandbox.build_without(match &self.variant.guarding {
            Guarding::Remove(guard) if guard.can_be_built_out() => Some(guard),
            _ => None,
        });
        let (plan, lineage) = (self.plan, &self.lineage);
        self.sandbox
            .clean(&|database| prepare(plan, database, lineage))
    }

    /// Makes the runs that the crew is given, until it is dismissed or the server has no room.
    pub fn work_for(crew: &Crew, plan: Plan) {
        let Some((mut member, twin)) = crew.join() else {
            return;
        };
        let Some(sandbox) = twin.lease() else { return };
        let mut runner = Runner::new(plan, sandbox);
        // No job waits for the database to be built.
        if runner.clean().is_err() {
            return;
        }
        while let Some(job) = member.next_job() {
            runner.lessons = job.lessons.clone();
            runner.variant = job.variant;
            let scheduling = Scheduling::Follow(job.order);
            let Ok(record) = runner.try_run(scheduling) else {
                return;
            };
            let has_learnt = record.void.is_some() || runner.lessons != job.lessons;
            let has_failed = record.fault.is_some();
            member.finish(Some(record).filter(|_| has_failed || !has_learnt));
        }
    }

    /// The run of the first of `orders`, if the crew makes it. The others may be next.
    pub fn run_by_crew(&mut self, orders: Vec<Order>) -> Option<Record> {
        let crew = self.crew.clone()?;
        let Some(twin) = self.sandbox.twin() else {
            self.dismiss_crew();
            return None;
        };
        let job = |order| Job {
            order,
            variant: self.variant.clone(),
            lessons: self.lessons.clone(),
        };
        let record = crew.run(twin, orders.into_iter().map(job).collect())?;
        self.runs += 1;
        Some(record)
    }

    pub fn dismiss_crew(&mut self) {
        if let Some(crew) = self.crew.take() {
            crew.dismiss();
        }
    }

    /// Runs the body until a run counts or calls for a restart.
    ///
    /// A run that other tests may have disturbed is made again once the test has the server to
    /// itself.
    pub fn run(&mut self, scheduling: &Scheduling) -> Record {
        loop {
            let error = match self.try_run(scheduling.clone()) {
                Ok(record) if record.void == Some(Void::Again) => continue,
                Ok(record) => return record,
                Err(error) => error,
            };
            if self.plan.trace && error.needs_server_alone() {
                println!(
                    "race-test: {} needs the server to itself: {}",
                    self.plan.name, error.cause
                );
            }
            self.dismiss_crew();
            // This fails for any other error, and for a test that is alone already.
            if let Err(error) = self.sandbox.go_alone(error) {
                return Record {
                    fault: Some(error.into()),
                    ..Record::default()
                };
            }
        }
    }

    fn try_run(&mut self, scheduling: Scheduling) -> Result<Record> {
        let plan = self.plan;
        let Clean {
            database,
            rebuild_reason,
            build_id,
        } = self.clean()?;
        if let Some(changes) = &mut self.changes {
            changes.read_seeds(&mut database.own(), &build_id)?;
        }
        if let Some(why) = rebuild_reason.filter(|_| plan.trace) {
            println!(
                "race-test: built database {} anew, because {why}",
                database.name
            );
        }
        let listener = self
            .listener
            .take()
            .map_or_else(|| ListenerLease::new(&database), Ok)?;
        let venue = Venue {
            database: &database,
            listener: &self.listener.insert(listener).0,
            lineage: &self.lineage,
            pair: self.variant.pair,
        };
        let guards = match &self.variant.guarding {
            Guarding::Remove(guard) if self.sandbox.without().is_some() => {
                Guards::already_without(guard, &database)?
            }
            Guarding::Remove(guard) => Guards::without(guard, &database, plan.server_timeout())?,
            Guarding::Find(guards) => Guards::looking_for(guards, &database)?,
        };
        database.set_late_clock(match scheduling {
            Scheduling::Free | Scheduling::Jitter(_) => LateClock::MayChangeSchema,
            _ => LateClock::MustKeepSchema,
        });
        let start = Instant::now();
        let mut lessons = self.lessons.clone();
        let record = perform(plan, venue, scheduling.clone(), guards, &mut lessons);
        let late_clock = database.late_clock();
        if matches!(late_clock, LateClock::Installed | LateClock::Missed) {
            self.sandbox.add_clock();
        }
        database.check_not_void()?;
        if late_clock == LateClock::Missed {
            return Ok(self.repeat_with_clock());
        }
        let rerun = Arc::new(Rerun {
            scheduling,
            variant: self.variant.clone(),
            lessons: std::mem::replace(&mut self.lessons, lessons),
        });
        let mut record = record?;
        record.rerun = Some(self.latest.insert(rerun).clone());
        if record.void.is_some() && record.fault.is_none() {
            return self.count_void_run().map(|()| record);
        }
        record.void = None;
        record.outcome.take_if(|_| record.fault.is_some());
        if let (Some(changes), Some(outcome)) = (&mut self.changes, &mut record.outcome) {
            let written = self.sandbox.written()?;
            if !changes.add_to(outcome, &mut database.own(), &build_id, written)? {
                record.void = Some(Void::Again);
                return Ok(record);
            }
        }
        self.runs += 1;
        match &mut record.fault {
            Some(fault)
                if fault.blame == Blame::Timeout
                    && database.server.admission.has_held_back_since(start) =>
            {
                fault.advice.push(WAITED_FOR_ANOTHER.into());
            }
            None if plan.trace => {
                println!(
                    "race-test: run {} of {} passed\n{}\n",
                    self.runs,
                    plan.name,
                    report::table(&record.story, settings::columns())
                );
            }
            _ => {}
        }
        Ok(record)
    }

    pub fn is_latest(&self, rerun: &Arc<Rerun>) -> bool {
        self.latest
            .as_ref()
            .is_some_and(|own| Arc::ptr_eq(own, rerun))
    }

    /// Makes a run again, for its statements' sources. The test has its verdict, and no other kind of
    /// run may follow.
    pub fn repeat(&mut self, rerun: &Rerun) -> Option<Story> {
        self.plan.sources = Some(Sourcing::InRepeat);
        self.plan.trace = false;
        self.changes = None;
        self.variant = rerun.variant.clone();
        self.lessons = rerun.lessons.clone();
        let record = self.try_run(rerun.scheduling.clone()).ok()?;
        Some(record.story)
    }

    /// What the latest run has left otherwise than it was seeded. It resets the database.
    pub fn changed_rows(&mut self) -> Result<Vec<ChangedTable>> {
        let written = self.sandbox.written()?;
        let (used, build_id) = self.sandbox.keep_to_one_database();
        let left = Left::read(&mut used.own(), written.as_deref())?;
        drop(used);
        let clean = self.clean()?;
        // Another build may have other seeds.
        if clean.build_id != build_id {
            return Ok(Vec::new());
        }
        Ok(left.compare(&mut clean.database.own()))
    }

    fn repeat_with_clock(&self) -> Record {
        if self.plan.trace {
            println!(
                "race-test: {} starts again, on a database that follows its `Clock`",
                self.plan.name
            );
        }
        Record {
            void: Some(Void::Again),
            ..Record::default()
        }
    }

    fn count_void_run(&mut self) -> Result<()> {
        if self.plan.trace {
            println!(
                "race-test: a run of {} was spent on learning how its actors wait",
                self.plan.name
            );
        }
        self.void_runs += 1;
        if self.void_runs > MAX_VOID_RUNS {
            return Err(Error::new(format!(
                "the actors still waited in new places after {MAX_VOID_RUNS} runs"
            ))
            .fix(
                "Make the code send the same statements in the same order each time, or use \
                 `stress`.",
            ));
        }
        Ok(())
    }
}

/// Its threads must end however the test does.
impl Drop for Runner<'_> {
    fn drop(&mut self) {
        self.dismiss_crew();
    }
}

fn prepare(plan: Plan, database: &Arc<Database>, lineage: &Lineage) -> Result<()> {
    let Some(body) = plan.prepare else {
        return Ok(());
    };
    let plan = Plan {
        body,
        timeout: plan.timeout.max(PREPARE),
        linearizable: None,
        ..plan
    };
    let listener = ListenerLease::new(database)?;
    let venue = Venue {
        database,
        listener: &listener.0,
        lineage,
        pair: Pair::default(),
    };
    let record = perform(
        plan,
        venue,
        Scheduling::Free,
        Guards::default(),
        &mut Lessons::default(),
    )?;
    database.check_not_void()?;
    let Some(fault) = record.fault else {
        return Ok(());
    };
    let report = report::render(&fault, &record.story, &[], settings::columns());
    Err(Error::new(format!(
        "`prepare` failed, so the test did not run: {report}"
    )))
}
