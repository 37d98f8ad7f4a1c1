//! Reading what a run has left in MySQL's tables.

use super::{My, literal};
use crate::engine::Link;
use crate::engine::pack::list;
use crate::engine::rows::{self, ReadRows, Table, Wanted};
use crate::error::Result;
use crate::outcome::IdRange;

/// `name` in backticks.
fn quoted(name: &str) -> String {
    format!("CONCAT('`', REPLACE({name}, '`', '``'), '`')")
}

/// Column `c` belongs to table `t`, which is among `written` if that is given.
fn columns(written: Option<&[String]>) -> String {
    let among = written.map(|names| {
        let names = list(names.iter().map(|name| literal(name)).chain(["''".into()]));
        format!("AND c.TABLE_NAME IN ({names}) AND t.TABLE_NAME IN ({names})")
    });
    format!(
        "information_schema.COLUMNS c JOIN information_schema.TABLES t USING (TABLE_NAME)
         WHERE c.TABLE_SCHEMA = DATABASE() AND t.TABLE_SCHEMA = DATABASE()
           AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED') {}",
        among.unwrap_or_default()
    )
}

impl ReadRows for My {
    fn tables(&self, link: &mut Link, written: Option<&[String]>) -> Result<Vec<Table>> {
        let (table, column) = (quoted("c.TABLE_NAME"), quoted("COLUMN_NAME"));
        let columns = link.query(&format!(
            "SELECT c.TABLE_NAME, {table}, COLUMN_NAME,
                    IF(DATA_TYPE REGEXP 'binary|blob|bit|geom|point|linestring|polygon|vector',
                       CONCAT('HEX(t.', {column}, ')'), CONCAT('CAST(t.', {column}, ' AS CHAR)')),
                    COLUMN_KEY = 'PRI'
               FROM {} ORDER BY 1, ORDINAL_POSITION",
            columns(written)
        ))?;
        Ok(rows::tables(&columns))
    }

    fn count_query(&self, table: &Table) -> String {
        format!("SELECT COUNT(*) FROM {}", table.sql)
    }

    fn bucket_query(&self, table: &Table, buckets: u64, wanted: Wanted) -> String {
        let cells = format!(
            "JSON_ARRAY({})",
            list(table.columns.iter().map(|own| &own.sql))
        );
        let (rows, condition) = wanted.column_and_condition("JSON_ARRAYAGG(cells)", buckets);
        // Sorting must have room for the longest row.
        format!(
            "SELECT /*+ SET_VAR(sort_buffer_size = 256M) */ hash % {buckets}, SUM(hash), {rows}
               FROM (SELECT {cells} AS cells,
                            CAST(CONV(LEFT(SHA2({cells}, 256), 15), 16, 10) AS UNSIGNED) AS hash
                       FROM {} t) own
             {condition} GROUP BY 1",
            table.sql
        )
    }

    fn shift_ids(
        &self,
        link: &mut Link,
        written: Option<&[String]>,
        is_idle: bool,
    ) -> Result<Vec<IdRange>> {
        // ALTER TABLE would wait for the transaction.
        if !is_idle {
            return Ok(Vec::new());
        }
        let counters = link.query(&format!(
            "SELECT {}, GREATEST(IFNULL(AUTO_INCREMENT, 1), 1),
                    CASE DATA_TYPE WHEN 'bigint' THEN {} WHEN 'int' THEN {}
                         WHEN 'mediumint' THEN 8388607 WHEN 'smallint' THEN 32767 ELSE 0 END
               FROM {} AND EXTRA LIKE '%auto_increment%' ORDER BY 1",
            quoted("c.TABLE_NAME"),
            i64::MAX,
            i32::MAX,
            columns(written)
        ))?;
        let ranges = rows::ranges(&counters);
        for range in &ranges {
            set_next_id(link, range, range.start)?;
        }
        Ok(ranges)
    }

    /// A table that has got no row is not reloaded.
    fn unshift_ids(&self, link: &mut Link, ranges: &[IdRange]) -> Result<()> {
        ranges
            .iter()
            .try_for_each(|range| set_next_id(link, range, range.usual_start))
    }
}

fn set_next_id(link: &mut Link, range: &IdRange, id: i64) -> Result<()> {
    link.execute(&format!(
        "ALTER TABLE {} AUTO_INCREMENT = {id}",
        range.generator
    ))
}
