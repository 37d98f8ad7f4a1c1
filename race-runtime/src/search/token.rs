//! A schedule as a short text. Users store these, so version 1 must be read for ever.
//!
//! `r1-TTTTSSSSWWWW-a3b2aB1`: four hex digits each for the test's name, for the steps up to the
//! server's first choice, and for all steps; then the lanes, each as its actor in lower case, its
//! slot if any in upper case, and how many steps in a row it takes. A last `-s` says that the start
//! of each task counts as a step.

use std::fmt;
use std::str::FromStr;

use super::{Lane, Step};
use crate::error::Error;
use crate::harness::Fnv;
use crate::ids::ActorId;

const MAX_STEPS: usize = 1_000_000;

#[derive(Debug, PartialEq, Clone)]
pub(crate) struct Token {
    test: u16,
    certain: u16,
    whole: u16,
    pub lanes: Vec<Lane>,
    /// The start of each task is a step.
    pub holds_starts: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Fit {
    Yes,
    /// The code did the same, until the server made a choice of its own.
    ServerDiffered,
    No,
}

fn fold(hash: Fnv) -> u16 {
    hash.0
        .to_le_bytes()
        .chunks(2)
        .fold(0, |sum, pair| sum ^ u16::from_le_bytes([pair[0], pair[1]]))
}

impl Token {
    pub fn new(test: &str, steps: &[Step]) -> Self {
        let hash = |steps: &[Step]| {
            fold(steps.iter().fold(Fnv::default(), |hash, step| {
                hash.with(step.shape.0.to_le_bytes())
            }))
        };
        let certain = steps
            .iter()
            .position(|step| step.server_chose)
            .map_or(steps.len(), |at| at + 1);
        let lanes = steps.iter().map(|step| step.lane).collect();
        Self {
            test: fold(Fnv::default().with(test)),
            certain: hash(&steps[..certain]),
            whole: hash(steps),
            lanes,
            holds_starts: false,
        }
    }

    pub fn is_for(&self, test: &str) -> bool {
        self.test == Self::new(test, &[]).test
    }

    pub fn fit(&self, steps: &[Step]) -> Fit {
        let steps = &steps[..steps.len().min(self.lanes.len())];
        match Self::new("", steps) {
            run if run.whole == self.whole && run.lanes == self.lanes => Fit::Yes,
            run if run.certain == self.certain && steps.iter().any(|step| step.server_chose) => {
                Fit::ServerDiffered
            }
            _ => Fit::No,
        }
    }
}

/// `n` in letters from `first`: nothing, a, b, .., z, aa, ab.
fn letters(n: usize, first: u8) -> String {
    if n == 0 {
        String::new()
    } else {
        format!(
            "{}{}",
            letters((n - 1) / 26, first),
            char::from(first + ((n - 1) % 26) as u8)
        )
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "r1-{:04x}{:04x}{:04x}-",
            self.test, self.certain, self.whole
        )?;
        for same in self.lanes.chunk_by(|a, b| a == b) {
            write!(
                f,
                "{}{}{}",
                letters(same[0].actor.index() + 1 - ActorId::FIRST.index(), b'a'),
                letters(same[0].slot, b'A'),
                same.len()
            )?;
        }
        f.write_str(if self.holds_starts { "-s" } else { "" })
    }
}

/// Removes the letters or digits from `first` to `last` at the front, and gives their value.
fn number(text: &mut &[u8], first: u8, last: u8, zero: usize) -> Option<usize> {
    let length = text
        .iter()
        .take_while(|byte| (first..=last).contains(*byte))
        .count();
    let base = usize::from(last - first) + 1;
    text.split_off(..length)?
        .iter()
        .try_fold(0_usize, |sum, byte| {
            sum.checked_mul(base)?
                .checked_add(usize::from(byte - first) + zero)
        })
}

fn parse(text: &str) -> Option<Token> {
    let (hashes, schedule) = text
        .split_once('-')
        .filter(|(hashes, _)| hashes.len() == 12)?;
    let hash = |at: usize| u16::from_str_radix(hashes.get(at..at + 4)?, 16).ok();
    let (schedule, holds_starts) = schedule
        .strip_suffix("-s")
        .map_or((schedule, false), |rest| (rest, true));
    let mut rest = schedule.as_bytes();
    let mut lanes = Vec::new();
    while !rest.is_empty() {
        let actor = number(&mut rest, b'a', b'z', 1)?
            .checked_sub(1)?
            .checked_add(ActorId::FIRST.index())?;
        let lane = Lane {
            actor: ActorId::new(actor),
            slot: number(&mut rest, b'A', b'Z', 1)?,
        };
        let count = number(&mut rest, b'0', b'9', 0)
            .filter(|count| (1..=MAX_STEPS - lanes.len()).contains(count))?;
        lanes.extend(std::iter::repeat_n(lane, count));
    }
    Some(Token {
        test: hash(0)?,
        certain: hash(4)?,
        whole: hash(8)?,
        lanes,
        holds_starts,
    })
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let shown = &text[..text.floor_char_boundary(80)];
        match text
            .trim()
            .strip_prefix('r')
            .and_then(|rest| rest.split_once('-'))
        {
            Some(("1", rest)) => parse(rest),
            Some((version, _)) if version.parse::<u32>().is_ok() => {
                return Err(Error::new(format!(
                    "the replay token `{shown}` is from another version of race-runtime"
                ))
                .fix("Update race-runtime, or run the test without the token to get a new one."));
            }
            _ => None,
        }
        .ok_or_else(|| {
            Error::new(format!("`{shown}` is not a replay token"))
                .fix("Copy it whole from the last line of the report.")
        })
    }
}
