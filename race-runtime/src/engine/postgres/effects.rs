//! What a PostgreSQL schema's functions, views and defaults may do unseen.

use super::transactions::Reads;
use crate::engine::{Link, SchemaEffects, row};
use crate::error::Result;

/// One flag for each of the effects below. The trees of views, defaults and SQL bodies name
/// functions by oid.
const EFFECTS: &str = r"
    WITH routine AS (SELECT prosrc, proconfig,
                            lanname NOT IN ('sql', 'plpgsql', 'c', 'internal') AS is_foreign
                       FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid >= 16384),
         tree AS (SELECT prosqlbody::text FROM pg_proc WHERE oid >= 16384
                  UNION ALL SELECT adbin::text FROM pg_attrdef
                  UNION ALL SELECT ev_action::text FROM pg_rewrite WHERE oid >= 16384
                  UNION ALL SELECT conbin::text FROM pg_constraint WHERE oid >= 16384
                  UNION ALL SELECT concat(polqual, polwithcheck) FROM pg_policy),
         called AS (SELECT proname FROM pg_proc WHERE oid IN (
                    SELECT (regexp_matches(code, ':funcid (\d+) ', 'g'))[1]::oid
                      FROM tree t (code)))
    SELECT -- Taints sessions: a custom parameter, once set, reads as '' and no longer as NULL.
           EXISTS (SELECT FROM routine
                    WHERE is_foreign OR array_to_string(proconfig, ' ') ~ '\w\.\w+='
                       OR prosrc ~* '\mexecute\M' AND prosrc ~* '[''$]\s*(re)?set\s'
                       OR prosrc ~* 'set_config|setseed|dblink'
                       OR prosrc ~* '\mset\s+((local|session)\s+)?[^\s=]*[.%]')
        OR EXISTS (SELECT FROM called WHERE proname ~ 'set_config|setseed|dblink'),
           -- Sets timeouts.
           EXISTS (SELECT FROM routine WHERE concat(prosrc, proconfig) ~* '_timeout'),
           -- Hides footprints: a caught exception drops the locks of its block, a deferred trigger
           -- takes its own during COMMIT, and an unlock or a try-lock that says no leaves nothing.
           EXISTS (SELECT FROM routine
                    WHERE is_foreign OR prosrc ~* '(?<!raise\s)\mexception\M|dblink|advisory')
        OR EXISTS (SELECT FROM called WHERE proname ~ 'advisory|dblink')
        OR EXISTS (SELECT FROM pg_trigger WHERE tgdeferrable)
        OR EXISTS (SELECT FROM pg_foreign_table)";

/// The effects of the database that `link` is in.
pub(super) fn read(link: &mut Link) -> Result<SchemaEffects> {
    let [taints_sessions, sets_timeouts, hides_footprints] =
        link.row(EFFECTS)?.columns().map(row::flag);
    let reads = Reads::of_schema(link)?;
    Ok(SchemaEffects {
        taints_sessions,
        sets_timeouts,
        hides_footprints: hides_footprints || reads != Reads::Nothing,
        reads_horizon: reads == Reads::Horizon,
        ..SchemaEffects::default()
    })
}
