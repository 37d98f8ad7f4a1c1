//! Reading what a run has left in PostgreSQL's tables.

use super::{Pg, literal};
use crate::engine::Link;
use crate::engine::pack::list;
use crate::engine::rows::{self, ReadRows, Table, Wanted};
use crate::error::Result;
use crate::outcome::IdRange;

/// Relation `c` is the application's, and in schema `n`.
const IS_OWN: &str =
    "c.oid >= 16384 AND c.relpersistence <> 't' AND n.nspname !~ '^race_(clock|test_[0-9]+)$'";

/// A policy must cause an error, and not hide rows.
const ALL_ROWS: &str = "SET LOCAL row_security = off;";

fn among(written: &[String]) -> String {
    format!("AND c.oid = ANY ('{{{}}}'::oid[])", list(written))
}

/// `written` is from an earlier run. What that run created has other oids now, and could be anything.
fn among_earlier(written: &[String]) -> String {
    let oids = format!("'{{{}}}'::oid[]", list(written));
    format!("AND (c.oid = ANY ({oids}) OR NOT {oids} <@ ARRAY(SELECT oid FROM pg_class))")
}

impl ReadRows for Pg {
    fn tables(&self, link: &mut Link, written: Option<&[String]>) -> Result<Vec<Table>> {
        let columns = link.query(&format!(
            "SELECT (SELECT concat(nullif(nspname, 'public') || '.', relname)
                       FROM pg_class JOIN pg_namespace s ON s.oid = relnamespace
                      WHERE pg_class.oid = coalesce(pg_partition_root(c.oid), c.oid)),
                    format('%I.%I', n.nspname, c.relname), attname,
                    't.' || quote_ident(attname) || '::text',
                    EXISTS (SELECT FROM pg_index
                             WHERE indrelid = c.oid AND indisprimary AND attnum = ANY (indkey))
               FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
               LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
              WHERE {IS_OWN} AND c.relkind IN ('r', 'm') AND c.relispopulated {}
              ORDER BY c.oid, attnum",
            written.map(among).unwrap_or_default()
        ))?;
        Ok(rows::tables(&columns))
    }

    fn count_query(&self, table: &Table) -> String {
        format!("{ALL_ROWS} SELECT count(*) FROM ONLY {}", table.sql)
    }

    fn bucket_query(&self, table: &Table, buckets: u64, wanted: Wanted) -> String {
        let values = format!(
            "ARRAY[{}]::text[]",
            list(table.columns.iter().map(|own| &own.sql))
        );
        let (rows, condition) = wanted.column_and_condition("json_agg(cells)", buckets);
        format!(
            "{ALL_ROWS} SELECT hash % {buckets}, sum(hash), {rows}
               FROM (SELECT cells, hash_array_extended(cells, 0) & 9223372036854775807 AS hash
                       FROM (SELECT {values} COLLATE \"C\" AS cells FROM ONLY {} t OFFSET 0) own OFFSET 0) own
             {condition} GROUP BY 1",
            table.sql
        )
    }

    fn shift_ids(
        &self,
        link: &mut Link,
        written: Option<&[String]>,
        _: bool,
    ) -> Result<Vec<IdRange>> {
        let sequences = link.query(&format!(
            "SELECT format('%I.%I', n.nspname, c.relname), seqmax, seqincrement
               FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
               JOIN pg_sequence ON seqrelid = c.oid
              WHERE {IS_OWN} AND seqincrement > 0 AND NOT seqcycle {} ORDER BY 1",
            written.map(among_earlier).unwrap_or_default()
        ))?;
        let mut states = Vec::new();
        for [name, largest, step] in sequences.iter().map(|row| row.columns()) {
            states.push(link.row(&format!(
                "SELECT {}, last_value + is_called::int * {step}::numeric, {largest} FROM {name}",
                literal(name)
            ))?);
        }
        let ranges = rows::ranges(&states);
        // The flush shows these writes to the next reset.
        let mut sql = String::from("SELECT pg_stat_force_next_flush()");
        for range in &ranges {
            sql += &format!(
                "; SELECT setval({}, {}, false)",
                literal(&range.generator),
                range.start
            );
        }
        link.execute(&sql)?;
        Ok(ranges)
    }
}
