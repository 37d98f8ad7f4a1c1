//! A schedule as a short text. Users store these, so each format must be read for ever.
//!
//! `r2-TTTTSSSSWWWW-a3b2aB1`: four hex digits each for the test's name, for the steps up to the
//! server's first choice, and for all steps; then the lanes, each as its actor in lower case, its
//! slot if any in upper case, and how many steps in a row it takes. A last `-s` says that the start
//! of each task counts as a step. Before it, `-p1x3` says which operations of `pairs` run, unless
//! that is the first with itself.
//!
//! Steps that are not plain are followed by their manner, between underscores:
//!
//! | manner | the step |
//! |---|---|
//! | `h` | has its answer held |
//! | `r3` | stops after 3 rows |
//! | `cb0` | has a fault: its kind, its moment, and the task that it cancels |
//!
//! `r1` is the same without manners.

use std::fmt;
use std::str::FromStr;

use super::{Lane, Manner, Move, Step};
use crate::error::Error;
use crate::harness::Fnv;
use crate::ids::{ActorId, Pair, TaskId};
use crate::injection::{Injected, Injection, Moment};

const MAX_STEPS: usize = 1_000_000;

const KINDS: [(char, Injected); 4] = [
    ('c', Injected::Cancel),
    ('k', Injected::Crash),
    ('d', Injected::Disconnect),
    ('x', Injected::Abort),
];
/// A wait is a `w` for each of its number.
const MOMENTS: [(char, Moment); 4] = [
    ('b', Moment::Before),
    ('u', Moment::Unsent),
    ('m', Moment::Meanwhile),
    ('a', Moment::After),
];

/// It also says under which rules a token replays.
#[derive(Debug, PartialEq, Clone, Copy)]
pub(crate) enum Format {
    /// Commits in autocommit and advances of the clock are no steps, pools are not checked, and the
    /// test cannot move SQL's time.
    First = 1,
    Second = 2,
}

#[derive(Debug, PartialEq, Clone)]
pub(crate) struct Token {
    pub format: Format,
    test: u16,
    certain: u16,
    whole: u16,
    pub moves: Vec<Move>,
    /// The start of each task is a step.
    pub holds_starts: bool,
    pub pair: Pair,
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
        Self {
            format: Format::Second,
            test: fold(Fnv::default().with(test)),
            certain: hash(&steps[..certain]),
            whole: hash(steps),
            moves: steps.iter().map(Step::made).collect(),
            holds_starts: false,
            pair: Pair::default(),
        }
    }

    pub fn is_for(&self, test: &str) -> bool {
        self.test == Self::new(test, &[]).test
    }

    pub fn fit(&self, steps: &[Step]) -> Fit {
        let steps = &steps[..steps.len().min(self.moves.len())];
        match Self::new("", steps) {
            run if run.whole == self.whole && run.moves == self.moves => Fit::Yes,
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

fn letter_of<T: PartialEq>(table: &[(char, T)], value: T) -> char {
    let entry = table.iter().find(|(_, own)| *own == value);
    entry.expect("the table has every value").0
}

fn value_of<T: Copy>(table: &[(char, T)], letter: u8) -> Option<T> {
    let entry = table.iter().find(|(own, _)| *own == char::from(letter));
    entry.map(|(_, value)| *value)
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "r{}-{:04x}{:04x}{:04x}-",
            self.format as u8, self.test, self.certain, self.whole
        )?;
        for same in self.moves.chunk_by(|a, b| a == b) {
            let Move { lane, manner } = same[0];
            write!(
                f,
                "{}{}{}",
                letters(lane.actor.index() + 1 - ActorId::FIRST.index(), b'a'),
                letters(lane.slot, b'A'),
                same.len()
            )?;
            match manner {
                Manner::Plain => {}
                Manner::HoldAnswer => f.write_str("_h_")?,
                Manner::StopAfterRow(rows) => write!(f, "_r{rows}_")?,
                Manner::Inject(Injection { kind, moment, task }) => {
                    let kind = letter_of(&KINDS, kind);
                    let moment = match moment {
                        Moment::Wait(nth) => "w".repeat(nth.into()),
                        _ => letter_of(&MOMENTS, moment).into(),
                    };
                    write!(f, "_{kind}{moment}{}_", task.index())?;
                }
            }
        }
        if self.pair != Pair::default() {
            write!(f, "-p{}x{}", self.pair.0, self.pair.1)?;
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

/// Removes the manner at the front, if there is one.
fn manner(text: &mut &[u8]) -> Option<Manner> {
    let Some(rest) = text.strip_prefix(b"_") else {
        return Some(Manner::Plain);
    };
    *text = rest;
    let manner = match *text.split_off_first()? {
        b'h' => Manner::HoldAnswer,
        b'r' => {
            let rows = number(text, b'0', b'9', 0).filter(|rows| *rows > 0)?;
            Manner::StopAfterRow(rows.try_into().ok()?)
        }
        kind => Manner::Inject(Injection {
            kind: value_of(&KINDS, kind)?,
            moment: match number(text, b'w', b'w', 1)? {
                0 => value_of(&MOMENTS, *text.split_off_first()?)?,
                nth => Moment::Wait(nth.try_into().ok()?),
            },
            task: TaskId::new(number(text, b'0', b'9', 0)?),
        }),
    };
    *text = text.strip_prefix(b"_")?;
    Some(manner)
}

fn parse(text: &str, format: Format) -> Option<Token> {
    let (hashes, schedule) = text
        .split_once('-')
        .filter(|(hashes, _)| hashes.len() == 12)?;
    let hash = |at: usize| u16::from_str_radix(hashes.get(at..at + 4)?, 16).ok();
    let (schedule, holds_starts) = schedule
        .strip_suffix("-s")
        .map_or((schedule, false), |rest| (rest, true));
    let (schedule, pair) = schedule.split_once("-p").unwrap_or((schedule, "0x0"));
    let (first, second) = pair.split_once('x')?;
    let pair = Pair(first.parse().ok()?, second.parse().ok()?);
    let mut rest = schedule.as_bytes();
    let mut moves = Vec::new();
    while !rest.is_empty() {
        let actor = number(&mut rest, b'a', b'z', 1)?
            .checked_sub(1)?
            .checked_add(ActorId::FIRST.index())?;
        let lane = Lane {
            actor: ActorId::new(actor),
            slot: number(&mut rest, b'A', b'Z', 1)?,
        };
        let count = number(&mut rest, b'0', b'9', 0)
            .filter(|count| (1..=MAX_STEPS - moves.len()).contains(count))?;
        let manner = manner(&mut rest)?;
        moves.extend(std::iter::repeat_n(Move { lane, manner }, count));
    }
    Some(Token {
        format,
        test: hash(0)?,
        certain: hash(4)?,
        whole: hash(8)?,
        moves,
        holds_starts,
        pair: Some(pair).filter(|pair| pair.0 <= pair.1)?,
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
            Some(("1", rest)) => parse(rest, Format::First),
            Some(("2", rest)) => parse(rest, Format::Second),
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
