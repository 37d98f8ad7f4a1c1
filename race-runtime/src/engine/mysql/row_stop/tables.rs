//! Finding the tables that hold the rows of a statement's targets.

use std::collections::VecDeque;

use super::targets::Target;
use crate::engine::Link;
use crate::engine::mysql::flavor::Flavor;
use crate::engine::mysql::literal;
use crate::engine::row_stop::{self, NO_TARGET, Obstacle};
use crate::error::Result;

/// Gives each table that needs a trigger once for each event, with views replaced by all that they
/// name. A trigger on a table that is only read does no harm.
pub(super) fn behind(
    link: &mut Link,
    targets: Vec<Target>,
) -> Result<Result<Vec<Target>, Obstacle>> {
    let mut todo = VecDeque::from(targets);
    let mut tables = Vec::new();
    let mut obstacle = String::from(NO_TARGET);
    while let Some(Target { name, event }) = todo.pop_front() {
        let found = link.query(&format!(
            "SELECT TABLE_NAME, TABLE_TYPE, ENGINE FROM information_schema.TABLES
              WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = {}",
            literal(&name)
        ))?;
        let Some(found) = found.first() else {
            obstacle = row_stop::missing(&name);
            continue;
        };
        let [name, kind, engine] = found.columns();
        if kind == "VIEW" {
            obstacle = format!("{name} has no ordinary table behind it");
            for name in named_by_view(link, name)? {
                todo.push_back(Target { name, event });
            }
        } else if engine == "InnoDB" {
            let table = Target {
                name: name.into(),
                event,
            };
            if !tables.contains(&table) {
                tables.push(table);
            }
        } else {
            obstacle = format!("{name} is a {engine} table, which has no row locks");
        }
    }
    if tables.is_empty() {
        return Ok(Err(obstacle));
    }
    Ok(Ok(tables))
}

/// The server lets no view name itself, even through others.
fn named_by_view(link: &mut Link, view: &str) -> Result<Vec<String>> {
    let usage = Flavor::of(link).translate("information_schema.VIEW_TABLE_USAGE");
    let rows = link.query(&format!(
        "SELECT TABLE_NAME FROM {usage}
          WHERE VIEW_SCHEMA = DATABASE() AND TABLE_SCHEMA = DATABASE() AND VIEW_NAME = {}",
        literal(view)
    ))?;
    Ok(rows.iter().map(|row| row.text(0).into()).collect())
}
