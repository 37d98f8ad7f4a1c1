//! Makes SQL text read the moved time, in the bodies of functions too.
//!
//! Rewriting a rewritten text changes nothing.

use super::literals::{self, Typing};
use super::untyped::{self, Columns, Meaning};
use super::{SCHEMA, calls, strings};
use crate::engine::clock::{OwnLink, Rewrite, Unmovable};
use crate::engine::postgres::SYNTAX;
use crate::error::Result;
use crate::sql::{self, Edits, Kind, Token};

/// The server's records of when something happened, with the view that has them if any.
const RECORDS: &[(&str, &str)] = &[
    ("xact_start", "pg_stat_activity"),
    ("query_start", "pg_stat_activity"),
    ("state_change", "pg_stat_activity"),
    ("backend_start", "pg_stat_activity"),
    ("waitstart", "pg_locks"),
    ("pg_xact_commit_timestamp", ""),
    ("pg_last_committed_xact", ""),
];

/// Functions that run a string as a statement, where it cannot be rewritten.
const RUN_TEXT: &[&str] = &[
    "crosstab",
    "dblink",
    "dblink_exec",
    "dblink_open",
    "dblink_send_query",
    "query_to_xml",
    "query_to_xml_and_xmlschema",
    "ts_stat",
];

/// Extensions whose compiled code reads the time.
const EXTENSIONS: &[&str] = &["moddatetime", "pg_uuidv7", "temporal_tables"];

/// How other languages ask for the time, themselves or through SQL.
const FOREIGN_WORDS: &[&str] = &["now", "today", "time", "clock", "date", "gmtime", "utcnow"];

/// Statements whose types the server can tell without running them.
const QUERIES: &[&str] = &[
    "SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH", "VALUES", "(", "CALL", "DECLARE",
    "EXPLAIN",
];

/// What a database has, as far as it changes the meaning of a name.
#[derive(Clone, Default)]
pub(super) struct Rewriter {
    pub has_uuidv7: bool,
    /// The run has made an `age` function of its own, which has no twin.
    pub has_own_age: bool,
    /// Compiled functions that read the time.
    pub compiled: Vec<String>,
    /// Known only while the schema is being rewritten.
    pub columns: Columns,
}

/// Where some tokens are, which decides when the server reads a constant among them.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Statement,
    /// A CREATE or an ALTER, which reads it once and stores the result.
    Definition,
    Body,
}

/// Asks the server for the type of the constant at an index of a statement.
type Ask<'a> = &'a mut dyn FnMut(&[Token], usize) -> Meaning;

/// What has been found in one text.
#[derive(Default)]
struct Found {
    edits: Edits,
    unmovable: Option<Unmovable>,
    /// It stays the server's time only if the clock has moved before the statement runs.
    read_once: Option<Unmovable>,
}

impl Rewriter {
    /// One that rewrites whatever any server would need.
    pub fn newest() -> Self {
        Self {
            has_uuidv7: true,
            ..Self::default()
        }
    }

    pub fn offline(&self, sql: &str) -> Rewrite {
        self.script(sql, &SYNTAX.tokens(sql), &mut |_, _| Meaning::Unknown)
    }

    /// Asks the server about constants whose type the text does not show.
    pub fn online(&mut self, sql: &str, types: &[u32], own: OwnLink) -> Result<Rewrite> {
        let tokens = SYNTAX.tokens(sql);
        self.has_own_age |= calls::defines_age(&tokens);
        let mut failure = None;
        let rewrite = self.script(sql, &tokens, &mut |statement, at| {
            untyped::ask_server(&mut own(), sql, statement, at, types).unwrap_or_else(|error| {
                failure = Some(error);
                Meaning::Unknown
            })
        });
        failure.map_or(Ok(rewrite), Err)
    }

    fn script(&self, sql: &str, tokens: &[Token], ask: Ask) -> Rewrite {
        let mut rewrite = Rewrite::default();
        let mut edits = Edits::default();
        for statement in sql::statements(tokens) {
            let is_definition = statement[0].is_any(&["CREATE", "ALTER"]);
            let place = if is_definition {
                Place::Definition
            } else {
                Place::Statement
            };
            let mut found = self.find(sql, statement, &[], place, ask);
            edits.append(found.edits);
            if is_definition || statement[0].is("PREPARE") {
                rewrite.leaves_unmovable = rewrite.leaves_unmovable.or(found.unmovable.take());
            }
            rewrite.unmovable = rewrite.unmovable.or(found.unmovable).or(found.read_once);
        }
        rewrite.text = edits.apply(sql);
        rewrite
    }

    /// For a body, `outer` is the statement that has it.
    fn find(&self, sql: &str, tokens: &[Token], outer: &[Token], place: Place, ask: Ask) -> Found {
        let mut found = Found {
            unmovable: self.unmovable_name(tokens),
            ..Found::default()
        };
        let mut functions = calls::functions(self.has_uuidv7);
        if self.has_own_age {
            functions.retain(|name| *name != "age");
            if calls::calls_age(tokens) {
                found.unmovable = Some(Unmovable::new(
                    "`age(..)` may be the server's, or the one that the test has made",
                    "Make that function in the test's `schema`, or give it another name.",
                ));
            }
        }
        calls::rewrite(tokens, &functions, &mut found.edits);
        for at in (0..tokens.len()).filter(|at| tokens[*at].kind == Kind::Text) {
            if let Some(language) = strings::language_of_body(tokens, at) {
                self.body(&tokens[at], tokens, &language, &mut found);
                continue;
            }
            let Some(typing) = literals::typing(tokens, at) else {
                continue;
            };
            let constant = &tokens[at..=at];
            match typing {
                Typing::CastThroughText => literals::rewrite(constant, None, &mut found.edits),
                Typing::Unknown => match (self.meaning(tokens, at, outer, ask), place) {
                    (Meaning::Text, _) => {}
                    (Meaning::Time(_), Place::Definition) => {
                        found.read_once = Some(stored(&tokens[at]));
                    }
                    (Meaning::Time(name), _) => {
                        literals::rewrite(constant, Some(&name), &mut found.edits);
                    }
                    (Meaning::Unknown, Place::Definition) => {
                        found.read_once = Some(doubtful(&tokens[at]));
                    }
                    (Meaning::Unknown, _) => found.unmovable = Some(doubtful(&tokens[at])),
                },
                _ if place == Place::Definition => found.read_once = Some(stored(&tokens[at])),
                Typing::Cast => literals::rewrite(constant, None, &mut found.edits),
                Typing::Prefixed(range) => {
                    let name = &sql[tokens[range.start].start..tokens[range.end - 1].end()];
                    literals::rewrite(&tokens[range.start..=at], Some(name), &mut found.edits);
                }
            }
        }
        found
    }

    fn meaning(&self, tokens: &[Token], at: usize, outer: &[Token], ask: Ask) -> Meaning {
        if tokens[0].is_any(QUERIES)
            && let answer @ (Meaning::Time(_) | Meaning::Text) = ask(tokens, at)
        {
            return answer;
        }
        untyped::infer(tokens, at, outer, &self.columns)
    }

    fn body(&self, token: &Token, outer: &[Token], language: &str, found: &mut Found) {
        if matches!(language, "c" | "internal") {
            return;
        }
        let code = strings::contents(token).filter(|_| matches!(language, "sql" | "plpgsql"));
        let Some(code) = code else {
            found.unmovable = found.unmovable.take().or(unreadable(token, language));
            return;
        };
        let tokens = SYNTAX.tokens(&code);
        let ask: Ask = &mut |_, _| Meaning::Unknown;
        let mut inner = self.find(&code, &tokens, outer, Place::Body, ask);
        if language == "plpgsql" {
            wrap_dynamic_statements(&tokens, &mut inner.edits);
        }
        found.unmovable = found.unmovable.take().or(inner.unmovable);
        if let Some(code) = inner.edits.apply(&code) {
            let quoted = strings::quoted_like(token, &code);
            found.edits.replace(&[*token], &quoted);
        }
    }

    fn unmovable_name(&self, tokens: &[Token]) -> Option<Unmovable> {
        let has = |name: &str| tokens.iter().any(|token| token.is_named(name));
        let is_read = |(name, view): &&(&str, &str)| has(name) && (view.is_empty() || has(view));
        if let Some((name, _)) = RECORDS.iter().find(is_read) {
            return Some(Unmovable::new(
                format!("`{name}` is a record that the server keeps in its own time"),
                "Test the code that reads it without moving a `Clock`.",
            ));
        }
        let is_called = |name: &&str| {
            let calls = |words: &[Token]| words[0].is_named(name) && words[1].is("(");
            tokens.windows(2).any(calls)
        };
        let mut compiled = self.compiled.iter().map(String::as_str);
        let created = || EXTENSIONS.iter().copied().find(|name| has(name));
        let is_extension = sql::reads(tokens, 0, &["CREATE", "EXTENSION"]);
        if let Some(name) = compiled
            .find(is_called)
            .or_else(|| created().filter(|_| is_extension))
        {
            return Some(Unmovable::new(
                format!("`{name}` reads the time in compiled code"),
                "Replace it with a function in SQL or PL/pgSQL, in the test's `schema`.",
            ));
        }
        let runner = RUN_TEXT.iter().copied().find(is_called)?;
        let mut texts = tokens.iter().filter_map(strings::contents);
        texts
            .any(|text| self.offline(&text).text.is_some())
            .then(|| {
                Unmovable::new(
                    format!("`{runner}` is given a statement that reads the time"),
                    "Read the time outside that statement, and put its value in.",
                )
            })
    }
}

fn doubtful(constant: &Token) -> Unmovable {
    let text = constant.text;
    Unmovable::new(
        format!("{text} has no type, so it may be the server's own time"),
        format!("If it is a time, write now() or CURRENT_DATE. If it is text, write {text}::text."),
    )
}

fn stored(constant: &Token) -> Unmovable {
    Unmovable::new(
        format!(
            "the server would store its own time for {} in this definition",
            constant.text
        ),
        "Write now() or CURRENT_DATE, which are read each time.",
    )
}

fn unreadable(body: &Token, language: &str) -> Option<Unmovable> {
    let code = body.text.to_lowercase();
    let is_sql = |word: &str| {
        calls::KEYWORDS.iter().any(|(name, _)| *name == word)
            || calls::functions(true).contains(&word)
    };
    let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
    let word = words.find(|word| FOREIGN_WORDS.contains(word) || is_sql(word))?;
    Some(Unmovable::new(
        format!("code in {language} that cannot be rewritten may read the time with `{word}`"),
        "Pass the time to it as an argument, or write it in SQL or PL/pgSQL with dollar quotes.",
    ))
}

/// Has the server rewrite what each EXECUTE is given, since only then is its text known.
fn wrap_dynamic_statements(tokens: &[Token], edits: &mut Edits) {
    const BEFORE: &[&str] = &[";", "BEGIN", "THEN", "ELSE", "LOOP", "QUERY", "IN", "FOR"];
    for at in 1..tokens.len() {
        if !tokens[at].is("EXECUTE") || !tokens[at - 1].is_any(BEFORE) {
            continue;
        }
        let end = sql::seek(tokens, at, |token| {
            token.is_any(&[";", "INTO", "USING", "LOOP"])
        });
        let is_wrapped = sql::reads(tokens, at + 1, &[SCHEMA, ".", "dynamic"]);
        if end > at + 1 && !is_wrapped && !tokens[at + 1].is("ON") {
            edits.insert(tokens[at].end(), format!(" {SCHEMA}.dynamic(("));
            edits.insert(tokens[end - 1].end(), ")::text) ");
        }
    }
}
