//! Finding SQL whose result depends on other transactions, though it takes no lock that shows it.
//!
//! Strings are searched too, since one may be a function's body or a statement for EXECUTE.

use crate::engine::Link;
use crate::error::Result;

/// Functions and columns that tell which transactions are open anywhere on the server.
const HORIZON: &[&str] = &[
    "pg_current_snapshot",
    "pg_snapshot_xmin",
    "pg_snapshot_xmax",
    "pg_snapshot_xip",
    "pg_visible_in_snapshot",
    "txid_current_snapshot",
    "txid_snapshot_xmin",
    "txid_snapshot_xmax",
    "txid_snapshot_xip",
    "txid_visible_in_snapshot",
    "pg_last_committed_xact",
    "backend_xid",
    "backend_xmin",
    "xact_start",
];

/// Functions that show in which order transactions got their ids, or ended. Other tests cannot
/// change that order.
const IDS: &[&str] = &[
    "pg_current_xact_id",
    "pg_current_xact_id_if_assigned",
    "pg_xact_status",
    "pg_xact_commit_timestamp",
    "txid_current",
    "txid_current_if_assigned",
    "txid_status",
];

/// Every name above has one of these in it, as does `age(xmin)`. Most statements have none.
const PARTS: &[&str] = &["_snapshot", "xact", "xid", "xmin"];

/// The user's code in a database, and the functions that it calls. The trees of views, defaults and
/// SQL bodies name functions by oid.
const CODE: &str = r"
    WITH tree AS (SELECT concat(prosqlbody, proargdefaults) FROM pg_proc WHERE oid >= 16384
                  UNION ALL SELECT adbin::text FROM pg_attrdef
                  UNION ALL SELECT concat(ev_qual, ev_action) FROM pg_rewrite WHERE oid >= 16384
                  UNION ALL SELECT conbin::text FROM pg_constraint WHERE oid >= 16384
                  UNION ALL SELECT concat(polqual, polwithcheck) FROM pg_policy
                  UNION ALL SELECT tgqual::text FROM pg_trigger
                  UNION ALL SELECT typdefaultbin::text FROM pg_type WHERE oid >= 16384),
         code (text) AS (
                  SELECT prosrc FROM pg_proc WHERE oid >= 16384
                  UNION ALL SELECT encode(tgargs, 'escape') FROM pg_trigger
                  UNION ALL SELECT text FROM tree t (text) WHERE text ~ 'backend_xmin'
                  UNION ALL SELECT CASE WHEN oid = 'pg_catalog.age(xid)'::regprocedure
                                        THEN 'age(xmin)' ELSE proname END
                    FROM pg_proc
                   WHERE oid IN (SELECT (regexp_matches(text, ':funcid (\d+) ', 'g'))[1]::oid
                                   FROM tree t (text)))
    SELECT lower(text) FROM code WHERE text ~* ";

/// How much of other transactions some SQL can see, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reads {
    Nothing,
    /// The order of its steps matters, whatever tables they touch.
    Ids,
    /// Other tests' transactions matter too.
    Horizon,
}

impl Reads {
    /// `sql` must be in lower case.
    pub fn of(sql: &str) -> Self {
        if !PARTS.iter().any(|part| sql.contains(part)) {
            return Self::Nothing;
        }
        let words: Vec<_> = sql
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .collect();
        // A row's age counts the transactions of the whole server. `xmin` may have a table's name
        // before it.
        let is_age = |at: usize| {
            words[at] == "age" && words[at..].iter().take(3).any(|word| *word == "xmin")
        };
        if words.iter().any(|word| HORIZON.contains(word)) || (0..words.len()).any(is_age) {
            Self::Horizon
        } else if words.iter().any(|word| IDS.contains(word)) {
            Self::Ids
        } else {
            Self::Nothing
        }
    }

    /// What the functions, views, defaults and the like in `link`'s database read.
    pub fn of_schema(link: &mut Link) -> Result<Self> {
        let code = link.query(&format!("{CODE} '{}'", PARTS.join("|")))?;
        Ok(code
            .iter()
            .map(|row| Self::of(row.text(0)))
            .max()
            .unwrap_or(Self::Nothing))
    }
}
