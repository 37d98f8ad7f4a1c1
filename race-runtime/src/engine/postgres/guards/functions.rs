//! Guards inside SQL and PL/pgSQL functions.
//!
//! The test's own calls must keep the guard, even on a connection that it shares with the
//! application. So a function gets both bodies, and picks one by whether the client's statement has
//! [`TAG`]. What it needs for that is in a schema of its own, named after its oid.

use crate::engine::guard::SchemaChange;
use crate::engine::guard::protection::{Function, Protection};
use crate::engine::guard::rules::{self, Rule};
use crate::engine::postgres::{SYNTAX, clock, identifier, literal};
use crate::engine::{Link, Row};
use crate::error::{Error, Result};
use crate::sql::{Kind, Site, Token};

const TAG: &str = "/* race-test: application */";

/// Names function `p`, the same whatever the search path is.
const SIGNATURE: &str = "
    format('%s.%I(%s)', p.pronamespace::regnamespace, p.proname,
           (SELECT string_agg(typname, ', ' ORDER BY n)
              FROM unnest(p.proargtypes) WITH ORDINALITY a (type, n) JOIN pg_type t
                  ON t.oid = type))";

const USERS_FUNCTIONS: &str = "
    pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE p.oid >= 16384 AND prokind IN ('f', 'p') AND lanname IN ('sql', 'plpgsql')
      AND pronamespace IS DISTINCT FROM to_regnamespace('race_clock')";

/// A function as the catalog has it, but for what makes it follow a `Clock`.
struct Stored {
    oid: String,
    signature: String,
    name: String,
    /// The whole `CREATE OR REPLACE` statement.
    definition: String,
    /// The part of the definition that has its code.
    source: String,
    form: Form,
}

enum Form {
    PlPgSql,
    SqlFunction,
    SqlProcedure,
}

impl Stored {
    fn all(link: &mut Link) -> Result<Vec<Self>> {
        let rows = link.query(&format!(
            "SELECT p.oid, {SIGNATURE}, proname, pg_get_functiondef(p.oid), prosrc, lanname, \
             prokind FROM {USERS_FUNCTIONS}"
        ))?;
        Ok(rows.iter().map(Self::from_row).collect())
    }

    fn from_row(row: &Row) -> Self {
        let [oid, signature, name, definition, body, language, kind] =
            row.columns().map(String::from);
        let form = match (language.as_str(), kind.as_str()) {
            ("plpgsql", _) => Form::PlPgSql,
            (_, "p") => Form::SqlProcedure,
            _ => Form::SqlFunction,
        };
        // A body in standard SQL is not a string, but part of the definition.
        let source = if body.is_empty() {
            definition.clone()
        } else {
            body
        };
        let mut function = Self {
            oid,
            signature,
            name,
            definition,
            source,
            form,
        };
        if let Some(original) = clock::original_source(&function.source) {
            function.definition = function.definition_with(&original);
            function.source = original;
        }
        function
    }

    fn is_dynamic(&self) -> bool {
        SYNTAX.lex(&self.source).any(|token| token.is("EXECUTE"))
    }

    /// With the code in its strings, if it may run those.
    fn tokens(&self) -> Vec<Token<'_>> {
        let is_dynamic = self.is_dynamic();
        let mut all = Vec::new();
        let mut is_message = false;
        for token in SYNTAX.lex(&self.source) {
            is_message = token.is("RAISE") || is_message && !token.is(";");
            let may_be_code = is_dynamic && !is_message;
            match may_be_code.then(|| opened(token)).flatten() {
                Some(inner) => all.extend(inner),
                None => all.push(token),
            }
        }
        all
    }

    fn definition_with(&self, source: &str) -> String {
        let (before, after) = self
            .definition
            .rsplit_once(&self.source)
            .expect("a definition has its source");
        [before, source, after].concat()
    }

    fn run(&self, link: &mut Link, sql: &str) -> Result<()> {
        let sql = clock::moved_again(link, sql)?;
        link.execute(&sql).map_err(|error| {
            Error::new(format!(
                "function `{}` is not valid without it: {}",
                self.name, error.cause
            ))
        })
    }
}

/// A string's two quotes, and between them what it holds, as code.
fn opened(string: Token<'_>) -> Option<Vec<Token<'_>>> {
    let quote_length = match string.text.as_bytes().first()? {
        _ if string.kind != Kind::Text => return None,
        b'\'' => 1,
        b'$' => string.text[1..].find('$')? + 2,
        _ => return None,
    };
    let (open, rest) = string.text.split_at(quote_length);
    let code = rest.strip_suffix(open)?;
    let quote = |start| Token {
        text: open,
        start,
        ..string
    };
    let offset = string.start + quote_length;
    let inner = SYNTAX.lex(code).map(|token| Token {
        start: offset + token.start,
        ..token
    });
    let mut all = vec![quote(string.start)];
    all.extend(inner);
    all.push(quote(string.end() - quote_length));
    Some(all)
}

/// The functions that have the guard.
pub(super) fn find(link: &mut Link, protection: &Protection) -> Result<Vec<Function>> {
    let all = Stored::all(link)?;
    let mut found = Vec::new();
    for function in &all {
        let Some((fit, _)) = protection.find(&function.tokens(), Some(&function.name)) else {
            continue;
        };
        let name = function.name.to_lowercase();
        let may_call_it = |other: &Stored| {
            other.oid != function.oid
                && (other.is_dynamic() || other.source.to_lowercase().contains(&name))
        };
        let has_dependents = format!(
            "SELECT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND \
             refobjid = {})",
            function.oid
        );
        let is_called_indirectly =
            all.iter().any(may_call_it) || link.row(&has_dependents)?.flag(0);
        found.push(Function {
            site: Site::Function(function.signature.clone()),
            name,
            fit,
            is_called_indirectly,
        });
    }
    Ok(found)
}

/// Applies `rule` to every function, for every caller.
pub(super) fn repair(link: &mut Link, rule: &Rule) -> Result<()> {
    for function in Stored::all(link)? {
        if let Some(source) = rules::apply(&function.source, rule(&SYNTAX.tokens(&function.source)))
        {
            function.run(link, &function.definition_with(&source))?;
        }
    }
    Ok(())
}

/// Takes the guard out of the function at `site`, if it is one, for the application's calls.
pub(super) fn remove_guard(
    link: &mut Link,
    protection: &Protection,
    site: &Site,
) -> Result<SchemaChange> {
    let is_in_function = matches!(site, Site::Function(_));
    let mut change = SchemaChange::default();
    if !is_in_function && protection.unlock.is_none() {
        return Ok(change);
    }
    for function in Stored::all(link)? {
        let tokens = function.tokens();
        let mut cuts = protection.unlocks(&tokens);
        let found = protection
            .find(&tokens, Some(&function.name))
            .filter(|_| is_in_function);
        if found.is_none() && cuts.is_empty() {
            continue;
        }
        // The other functions with the guard keep it. They only count their calls, which spares
        // runs without them.
        if *site == Site::Function(function.signature.clone()) {
            cuts.extend(found.into_iter().flat_map(|(_, cuts)| cuts));
        }
        let without =
            rules::apply(&function.source, cuts).unwrap_or_else(|| function.source.clone());
        give_both_bodies(link, &function, &without)?;
        change.tag = Some(TAG);
    }
    Ok(change)
}

/// A call is counted as a scan of an empty table, which needs no write and outlasts a rollback.
pub(super) fn called(link: &mut Link) -> Result<Vec<Site>> {
    let rows = link.query(&format!(
        "SELECT {SIGNATURE} FROM {USERS_FUNCTIONS} AND (NOT current_setting('track_counts')::bool
             OR pg_stat_get_numscans(to_regclass(format('race_test_%s.calls', p.oid))) > 0)"
    ))?;
    Ok(rows
        .iter()
        .map(|row| Site::Function(row.text(0).into()))
        .collect())
}

fn give_both_bodies(link: &mut Link, function: &Stored, without: &str) -> Result<()> {
    let schema = format!("race_test_{}", function.oid);
    // A deferred trigger may run after its statement, when only the activity view still has the
    // text.
    link.execute(&format!(
        "CREATE SCHEMA {schema}; GRANT USAGE ON SCHEMA {schema} TO PUBLIC;
         CREATE TABLE {schema}.calls ();
         CREATE FUNCTION {schema}.is_application() RETURNS bool
         STABLE SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN
             IF starts_with(coalesce(current_query(),
                                     (SELECT query FROM pg_stat_get_activity(pg_backend_pid()))),
                            '{TAG}')
             THEN PERFORM FROM {schema}.calls; RETURN true; END IF;
             RETURN false;
         END $$;
         GRANT EXECUTE ON FUNCTION {schema}.is_application TO PUBLIC"
    ))?;
    let is_application = format!("{schema}.is_application()");
    if let Form::PlPgSql = function.form {
        let (options, with) = split_block(&function.source);
        let (_, without) = split_block(without);
        let both =
            format!("{options}BEGIN IF {is_application} THEN {without}; ELSE {with}; END IF; END ");
        return function.run(link, &function.definition_with(&both));
    }
    let with = copy(link, function, &format!("{schema}_with"), &function.source)?;
    let without = copy(link, function, &format!("{schema}_without"), without)?;
    let dispatcher = dispatcher(link, function, &is_application, &with, &without)?;
    function.run(link, &dispatcher)
}

/// The compiler options of a PL/pgSQL body, such as `#variable_conflict use_column`, and its block.
fn split_block(body: &str) -> (&str, &str) {
    let tokens = SYNTAX.tokens(body);
    let options = tokens
        .chunks(3)
        .take_while(|option| option[0].is("#"))
        .count();
    let start = tokens.get(options * 3).map_or(0, |token| token.start);
    let end = tokens
        .iter()
        .rfind(|token| !token.is(";"))
        .map_or(start, Token::end);
    (&body[..start], &body[start..end.max(start)])
}

/// Copies the function into a new schema, and gives the copy's name. Its body may use its own name,
/// so that stays.
fn copy(link: &mut Link, function: &Stored, schema: &str, source: &str) -> Result<String> {
    let definition = function.definition_with(source);
    let arguments = SYNTAX
        .lex(&definition)
        .find(|token| token.is("("))
        .expect("a definition has arguments");
    let kind = if let Form::SqlProcedure = function.form {
        "PROCEDURE"
    } else {
        "FUNCTION"
    };
    let name = format!("{schema}.{}", identifier(&function.name));
    let sql = format!(
        "CREATE SCHEMA {schema}; GRANT USAGE ON SCHEMA {schema} TO PUBLIC; CREATE {kind} {name}{};
         GRANT EXECUTE ON ROUTINE {name} TO PUBLIC",
        &definition[arguments.start..]
    );
    function.run(link, &sql)?;
    Ok(name)
}

/// SQL has no IF, so this replaces the function with one that calls one of its two copies.
fn dispatcher(
    link: &mut Link,
    function: &Stored,
    is_application: &str,
    with: &str,
    without: &str,
) -> Result<String> {
    let row = link.row(&format!(
        "SELECT format('%s.%I(%s)', pronamespace::regnamespace, proname,
             pg_get_function_arguments(oid)),
                pg_get_function_result(oid),
                CASE provolatile WHEN 'v' THEN 'VOLATILE' WHEN 's'
                    THEN 'STABLE' ELSE 'IMMUTABLE' END,
                (SELECT string_agg(CASE WHEN provariadic <> 0 AND n = last
                    THEN 'VARIADIC $' ELSE '$' END || n, ', ')
                   FROM generate_series(1, last) n)
           FROM pg_proc, coalesce(CASE prokind WHEN 'p'
               THEN cardinality(proallargtypes) END, pronargs) last
          WHERE oid = {}",
        function.oid
    ))?;
    let [head, result, volatility, arguments] = row.columns();
    Ok(if let Form::SqlProcedure = function.form {
        let body = format!(
            "BEGIN IF {is_application} THEN CALL {without}({arguments}); \
             ELSE CALL {with}({arguments}); END IF; END"
        );
        format!(
            "CREATE OR REPLACE PROCEDURE {head} LANGUAGE plpgsql AS {}",
            literal(&body)
        )
    } else {
        let body = format!(
            "SELECT {without}({arguments}) WHERE {is_application} UNION ALL SELECT \
             {with}({arguments}) WHERE NOT {is_application}"
        );
        format!(
            "CREATE OR REPLACE FUNCTION {head} RETURNS {result} {volatility} LANGUAGE sql AS {}",
            literal(&body)
        )
    })
}
