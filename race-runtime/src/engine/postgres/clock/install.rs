//! Gives a database the twins, and makes all its own code call them.

use super::rewrite::Rewriter;
use super::{calls, literals, untyped};
use crate::engine::clock::{Unmovable, unreadable_notes};
use crate::engine::postgres::rights::claim_rights;
use crate::engine::{Link, Row, pack, unpack};
use crate::error::Result;

const TWINS: &str = include_str!("schema.sql");
const DEFINITIONS: &str = include_str!("definitions.sql");

/// With no search path, the server writes every name in full. The rest lets each constant survive
/// as text.
const SESSION: &str = "
    SET search_path = ''; SET check_function_bodies = off; SET standard_conforming_strings = on;
    SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3;
    SET default_transaction_read_only = off";

const UUIDV7: &str = "
    CREATE FUNCTION race_clock.uuidv7() RETURNS uuid RETURN uuidv7(race_clock.latest());
    CREATE FUNCTION race_clock.uuidv7(shift interval) RETURNS uuid
    RETURN uuidv7(race_clock.latest() + shift)";

/// Lets a rewritten `age(x)` still reach the user's own function for another type.
const OWN_AGES: &str = "
    SELECT DISTINCT ON (proargtypes[0])
           format('CREATE FUNCTION race_clock.age(%s) RETURNS %s %s LANGUAGE sql AS %L',
                  proargtypes[0]::regtype, pg_get_function_result(oid),
                  CASE provolatile WHEN 'i' THEN 'IMMUTABLE' WHEN 's' THEN 'STABLE' END,
                  format('SELECT %s.age($1)', pronamespace::regnamespace))
      FROM pg_proc
     WHERE oid >= 16384 AND proname = 'age' AND prokind = 'f' AND pronargs >= 1
       AND pronargs - pronargdefaults <= 1
       AND proargtypes[0] <> ALL ('{timestamp, timestamptz, xid}'::regtype[])";

const GRANTS: &str = "
    GRANT USAGE ON SCHEMA race_clock TO PUBLIC;
    GRANT SELECT ON ALL TABLES IN SCHEMA race_clock TO PUBLIC;
    GRANT SELECT ON ALL SEQUENCES IN SCHEMA race_clock TO PUBLIC;
    GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA race_clock TO PUBLIC";

/// The well-known functions of extensions that read the time.
const COMPILED: &str = "
    SELECT proname, pronamespace::regnamespace FROM pg_proc p JOIN pg_language l ON l.oid = prolang
     WHERE p.oid >= 16384 AND lanname = 'c'
       AND proname IN ('moddatetime', 'uuid_generate_v7', 'gen_ulid', 'versioning')";

/// What the extension's function of this name does.
const MODDATETIME: &str = "moddatetime() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RETURN jsonb_populate_record(NEW, jsonb_build_object(TG_ARGV[0], race_clock.now())); END $$";

/// What a run must know about its database.
pub(super) struct Notes {
    pub rewriter: Rewriter,
    pub unmovable: Vec<Unmovable>,
}

impl Notes {
    pub fn pack(&self) -> String {
        pack([
            self.rewriter.has_uuidv7.to_string(),
            pack(&self.rewriter.compiled),
            Unmovable::pack_all(&self.unmovable),
        ])
    }

    pub fn unpack(packed: &str) -> Result<Self> {
        let [has_uuidv7, compiled, unmovable] = Vec::from_iter(unpack(packed))[..] else {
            return Err(unreadable_notes());
        };
        let rewriter = Rewriter {
            has_uuidv7: has_uuidv7.parse().map_err(|_| unreadable_notes())?,
            compiled: unpack(compiled).map(String::from).collect(),
            ..Rewriter::default()
        };
        Ok(Self {
            rewriter,
            unmovable: Unmovable::unpack_all(unmovable),
        })
    }
}

pub(super) fn has_uuidv7(link: &mut Link) -> Result<bool> {
    let row = link.row("SELECT to_regprocedure('pg_catalog.uuidv7()') IS NOT NULL")?;
    Ok(row.flag(0))
}

pub(super) fn install(link: &mut Link) -> Result<Notes> {
    // This keeps the user's event triggers out of it, where the role may.
    claim_rights(link)?;
    link.execute(SESSION)?;
    let has_uuidv7 = has_uuidv7(link)?;
    create_twins(link, has_uuidv7)?;
    let rewriter = Rewriter {
        has_uuidv7,
        has_own_age: false,
        compiled: replace_compiled(link)?,
        columns: untyped::columns(link)?,
    };
    let mut unmovable = Vec::new();
    for row in link.query(DEFINITIONS)? {
        unmovable.extend(redefine(link, &rewriter, &row)?);
    }
    Ok(Notes {
        rewriter,
        unmovable,
    })
}

fn create_twins(link: &mut Link, has_uuidv7: bool) -> Result<()> {
    let keywords = Vec::from_iter(calls::KEYWORDS.iter().map(|(name, _)| *name));
    let keyword_types: String = calls::KEYWORDS
        .iter()
        .map(|(name, type_name)| format!("WHEN '{name}' THEN '{type_name}' "))
        .collect();
    let twins = TWINS
        .replace("{functions}", &calls::functions(has_uuidv7).join("|"))
        .replace("{keywords}", &keywords.join("|"))
        .replace("{keyword_types}", &keyword_types)
        .replace("{before_names}", &calls::BEFORE_NAMES.join("|"))
        .replace("{words}", &literals::WORDS.join("|"))
        .replace("{types}", &literals::TYPES.join("|"));
    let own_ages = link.query(OWN_AGES)?;
    link.execute(&twins)?;
    if has_uuidv7 {
        link.execute(UUIDV7)?;
    }
    for row in own_ages {
        link.execute(row.text(0))?;
    }
    link.execute(GRANTS)
}

/// Gives the names of those that are left.
fn replace_compiled(link: &mut Link) -> Result<Vec<String>> {
    let mut left = Vec::new();
    for [name, schema] in link.query(COMPILED)?.iter().map(Row::columns) {
        let replacement = format!("CREATE OR REPLACE FUNCTION {schema}.{MODDATETIME}");
        if name != "moddatetime" || refusal(link, &replacement)?.is_some() {
            left.push(name.into());
        }
    }
    Ok(left)
}

/// Rewrites a row of [`DEFINITIONS`], and says what of it does not follow.
fn redefine(link: &mut Link, rewriter: &Rewriter, row: &Row) -> Result<Option<Unmovable>> {
    let [what, definition, concession] = row.columns();
    let rewrite = rewriter.offline(definition);
    let mut unmovable = rewrite.leaves_unmovable;
    if let Some(text) = rewrite.text {
        let mut refused = refusal(link, &text)?;
        if refused.is_some() && !concession.is_empty() {
            refused = refusal(link, &(text + concession))?;
        }
        if let Some(why) = refused {
            unmovable = Some(Unmovable::new(
                format!("the time is read by code that could not be changed: {why}"),
                "Run the tests as a superuser, or have it read the time through a function of \
                 your own.",
            ));
        }
    }
    Ok(unmovable.map(|unmovable| unmovable.inside(what)))
}

/// Runs `sql` as one transaction. Gives the server's reason if it refuses.
fn refusal(link: &mut Link, sql: &str) -> Result<Option<String>> {
    match link.execute(sql) {
        Ok(()) => Ok(None),
        Err(error) if error.sql().is_some() => Ok(Some(error.cause)),
        Err(error) => Err(error),
    }
}
