//! Runs the one order that a token names.

use std::sync::Arc;

use super::Driver;
use super::verdict::{Found, Summary, Verdict};
use crate::core::{Order, Scheduling};
use crate::report::Fault;
use crate::search::{Fit, Manner, Move, Token};

/// A token cannot tell the server which waiter to wake, so it gets this many chances to choose as
/// it did.
const CHANCES: u32 = 30;

const STALE: &str =
    "the replay token no longer fits the code: the actors or their statements have changed";

impl Driver<'_> {
    pub(super) fn replay(&mut self, token: &Token) -> Verdict {
        self.runner.variant.pair = token.pair;
        match self.follow(token) {
            Err(found) if found.token.is_none() && self.runner.runs > 0 => {}
            verdict => return verdict,
        }
        // The order may rest on what the exploration had learnt about the actors' sleeps.
        let _ = self.run(&Scheduling::Follow(Order::usual()));
        self.runner.runs = 0;
        self.follow(token)
    }

    /// A stop between rows is made before its run, so the way there is run first.
    fn find_stopped_sql(&mut self, token: &Token) -> Option<Arc<str>> {
        let is_stop = |made: &Move| matches!(made.manner, Manner::StopAfterRow(_));
        let at = token.moves.iter().position(is_stop)?;
        let mut token = token.clone();
        token.moves.truncate(at + 1);
        token.moves[at].manner = Manner::Plain;
        let ran = self.run(&Scheduling::Follow(Order::Token {
            token,
            stopped_sql: None,
        }));
        self.runner.runs = 0;
        let trace = ran
            .as_ref()
            .map_or_else(|found| &found.trace, |()| &self.tally.last.trace);
        Some(trace.steps.get(at)?.write.as_ref()?.sql.clone())
    }

    fn follow(&mut self, token: &Token) -> Verdict {
        let scheduling = Scheduling::Follow(Order::Token {
            token: token.clone(),
            stopped_sql: self.find_stopped_sql(token),
        });
        let mut what = STALE;
        for _ in 0..CHANCES {
            if let Err(mut found) = self.run(&scheduling) {
                if token.fit(&found.trace.steps) == Fit::No {
                    return Err(
                        found.noting(format!("This may be another failure, since {STALE}."))
                    );
                }
                found.token = Some(token.clone());
                return Err(found);
            }
            match token.fit(&self.tally.last.trace.steps) {
                Fit::Yes => {
                    return Ok(Summary::saying(
                        "Passed in the replayed order. No other order was tried.".into(),
                    ));
                }
                Fit::ServerDiffered => {
                    what = "the replay token no longer fits the code, or the server would not \
                         choose as it did then"
                }
                Fit::No => break,
            }
        }
        let fault = Fault::misuse(
            what,
            "Run the test without RACE_REPLAY to explore it again.",
        );
        Err(Found::new(
            fault,
            std::mem::take(&mut self.tally.last.story),
        ))
    }
}
