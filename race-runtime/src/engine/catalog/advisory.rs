//! Statements that only call one lock function, and the key that they may name.

use super::simple::{bracket, path, split, value};
use crate::harness::Fnv;
use crate::search::{RowKey, Target};
use crate::sql::Token;
use crate::timeline::Params;

/// `SELECT f(..)`, with nothing else to do.
pub(in crate::engine) struct LoneCall<'t, 'a> {
    /// In lower case.
    pub function: String,
    arguments: Vec<&'t [Token<'a>]>,
    all: &'t [Token<'a>],
}

impl<'t, 'a> LoneCall<'t, 'a> {
    /// `is_lock` tells the lock functions.
    pub fn parse(all: &'t [Token<'a>], is_lock: impl Fn(&Token) -> bool) -> Option<Self> {
        let (_, after_verb) = all.split_first().filter(|(verb, _)| verb.is("SELECT"))?;
        let (function, rest) = path(after_verb)?;
        let (arguments, mut rest) = bracket(rest)?;
        if rest.first().is_some_and(|next| next.is("AS")) {
            rest = rest.get(2..)?;
        }
        let does_more = |token: &Token| is_lock(token) || token.is_any(&["SELECT", "TABLE", "@"]);
        (rest.iter().all(|token| token.is(";")) && !arguments.iter().any(does_more)).then(|| Self {
            function: function.to_ascii_lowercase(),
            arguments: split(arguments, ","),
            all,
        })
    }

    fn value(&self, argument: &[Token], params: &Params) -> Option<String> {
        match argument {
            [token] => value(token, self.all, params),
            _ => None,
        }
    }

    fn lock(key: Fnv) -> Target {
        Target {
            row: Some(RowKey::sole(key.0)),
            ..Target::ADVISORY_LOCKS
        }
    }

    /// The lock, if all the arguments are integers.
    #[cfg(feature = "postgres")]
    pub fn lock_by_numbers(&self, params: &Params) -> Option<Target> {
        let mut key = Fnv::default();
        for argument in &self.arguments {
            let text = self.value(argument, params)?;
            let number: i64 = text.trim_matches(['\'', '"']).parse().ok()?;
            key = key.with(number.to_le_bytes());
        }
        Some(Self::lock(key))
    }

    /// The lock, if the first argument is a name that has no other spelling than by case.
    #[cfg(feature = "mysql")]
    pub fn lock_by_name(&self, params: &Params) -> Option<Target> {
        let text = self.value(self.arguments.first()?, params)?;
        super::simple::plain_name(&text).map(|key| Self::lock(Fnv(key)))
    }
}
