//! Taking a guard out of a statement: the rules that both engines share.

use std::fmt;

use super::Link;
use crate::error::{Error, Result};
use crate::sql::{self, Edits, Syntax, Token};

pub(crate) trait Unguard {
    /// Takes the guard out of the database that `link` is in, and says how to take it out of statements.
    fn remove_guard(&self, link: &mut Link, guard: &Guard) -> Result<Removal>;
}

/// A protection that the test must notice the loss of.
#[derive(Clone, Debug)]
pub(crate) struct Guard {
    pub text: String,
    pub replacement: Option<String>,
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.text)?;
        self.replacement.iter().filter(|to| !to.is_empty()).try_for_each(|to| write!(f, " => `{to}`"))
    }
}

pub(super) enum Sort<'a> {
    Replace(&'a str),
    RowLock,
    TableLock,
    Isolation,
    /// A lock function, an index or a constraint.
    Name(&'a str),
}

const ROW_LOCKS: &[&str] = &["FOR UPDATE", "FOR NO KEY UPDATE", "FOR SHARE", "FOR KEY SHARE", "LOCK IN SHARE MODE"];

impl Guard {
    pub(super) fn sort(&self, syntax: Syntax) -> Result<Sort<'_>> {
        let tokens = syntax.tokens(&self.text);
        let words = tokens.iter().map(|token| token.text.to_ascii_uppercase()).collect::<Vec<_>>().join(" ");
        let sort = match (&self.replacement, words.as_str(), tokens.as_slice()) {
            (_, "", _) => None,
            (Some(to), ..) => Some(Sort::Replace(to)),
            (_, words, _) if ROW_LOCKS.contains(&words) => Some(Sort::RowLock),
            (_, "LOCK TABLE" | "LOCK TABLES", _) => Some(Sort::TableLock),
            (_, "SERIALIZABLE" | "REPEATABLE READ", _) => Some(Sort::Isolation),
            (_, _, [name]) => name.name().map(Sort::Name),
            _ => None,
        };
        sort.ok_or_else(|| self.unknown())
    }

    pub(super) fn unknown(&self) -> Error {
        Error::new("it is not a lock function, a locking clause, an isolation level, or a unique index or constraint")
            .fix(format!("Check the spelling, or say what replaces it: guards({:?} => \"..\").", self.text))
    }
}

type Rule = dyn Fn(&[Token], &mut Edits) + Send + Sync;

/// How one guard is taken out of a run.
pub(crate) struct Removal {
    syntax: Syntax,
    rule: Box<Rule>,
    /// The lock function, where the rule also rewrites its unlock, which alone is no use of the guard.
    pub(super) function: Option<String>,
    /// The guard was part of the schema.
    pub in_schema: bool,
    /// The schema was changed in a way that a reset would not notice.
    pub soils_database: bool,
    /// Run on each connection but a holder's. It gives a row if the guard was that session's default.
    pub session: Option<String>,
    /// Run on each holder's connection.
    pub holder_session: Option<String>,
}

impl Removal {
    pub(super) fn new(syntax: Syntax, rule: impl Fn(&[Token], &mut Edits) + Send + Sync + 'static) -> Self {
        Self {
            syntax,
            rule: Box::new(rule),
            function: None,
            in_schema: false,
            soils_database: false,
            session: None,
            holder_session: None,
        }
    }

    /// `sql` without the guard, or `None` if it does not have it.
    pub fn rewrite(&self, sql: &str) -> Option<String> {
        let mut edits = Edits::default();
        (self.rule)(&self.syntax.tokens(sql), &mut edits);
        edits.apply(sql)
    }

    /// Whether `sql`, which was rewritten, had the guard itself.
    pub fn is_in(&self, sql: &str) -> bool {
        self.function.as_ref().is_none_or(|function| self.syntax.lex(sql).any(|token| token.is(function)))
    }

    pub(super) fn of_function(mut self, name: &str) -> Self {
        self.function = Some(name.into());
        self
    }

    pub(super) fn replacing(syntax: Syntax, from: &str, to: &str) -> Self {
        let (from, to) = (from.to_owned(), to.to_owned());
        Self::new(syntax, move |tokens, edits| {
            for found in sql::find(tokens, &syntax.tokens(&from)) {
                edits.replace(&tokens[found], &to);
            }
        })
    }

    pub(super) fn of_row_lock(syntax: Syntax, clause: &str) -> Self {
        let clause = clause.to_owned();
        Self::new(syntax, move |tokens, edits| {
            for found in sql::find(tokens, &syntax.tokens(&clause)) {
                let mut end = found.end;
                if sql::reads(tokens, end, &["OF"]) {
                    end += 2;
                    while tokens.get(end).is_some_and(|token| token.is_any(&[",", "."])) {
                        end += 2;
                    }
                }
                for option in [&["NOWAIT"][..], &["SKIP", "LOCKED"]] {
                    end += if sql::reads(tokens, end, option) { option.len() } else { 0 };
                }
                // `CREATE POLICY .. FOR UPDATE USING ..` locks nothing.
                if !tokens.get(end).is_some_and(|next| next.is_any(&["USING", "TO", "WITH"])) {
                    edits.replace(&tokens[found.start..end.min(tokens.len())], "");
                }
            }
        })
    }

    /// Replaces each LOCK statement with `nothing`.
    pub(super) fn of_table_lock(syntax: Syntax, nothing: &'static str) -> Self {
        Self::new(syntax, move |tokens, edits| {
            for at in 0..tokens.len() {
                let starts = at == 0 || tokens[at - 1].is_any(&[";", "BEGIN", "THEN", "ELSE", "LOOP"]);
                let table = tokens
                    .get(at + 1)
                    .is_some_and(|next| next.name().is_some() && !next.is_any(&["END", "ELSE", "WHEN"]));
                if starts && tokens[at].is("LOCK") && table {
                    edits.replace(&tokens[at..sql::seek(tokens, at, |token| token.is(";"))], nothing);
                }
            }
        })
    }

    /// Lowers `level` to READ COMMITTED, which the engine's settings spell as `setting`.
    pub(super) fn of_isolation(syntax: Syntax, level: &str, setting: &'static str) -> Self {
        let level = level.to_owned();
        Self::new(syntax, move |tokens, edits| {
            let words = syntax.tokens(&level);
            for found in sql::find(tokens, &words) {
                if found.start > 0 && tokens[found.start - 1].is("LEVEL") {
                    edits.replace(&tokens[found], "READ COMMITTED");
                }
            }
            for three in tokens.windows(3) {
                let names_setting = three[0].text.to_ascii_lowercase().contains("transaction_isolation");
                if names_setting && three[1].is_any(&["=", "TO", ","]) {
                    let value = three[2].text.trim_matches(['\'', '"']).split([' ', '-']);
                    if value.clone().count() == words.len() && words.iter().zip(value).all(|(word, part)| word.is(part))
                    {
                        edits.replace(&three[2..], setting);
                    }
                }
            }
        })
    }
}
