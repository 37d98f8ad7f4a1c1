//! The schema's unique and exclusion rules, as protections that a statement may meet.

use crate::engine::{Dialect, Link, Row, row};
use crate::error::Result;
use crate::sql::{Site, Token};

pub(crate) struct UniqueRule {
    pub name: String,
    pub site: Site,
    /// The text of a guard that means it.
    pub guard: String,
    /// What the server's message has in it when the rule is violated.
    in_errors: String,
    /// An error about another table's rule may have those words too.
    pub(in crate::engine) may_share_name: bool,
    /// Without its schema.
    table: String,
    /// The names in its key, with a space around each. In lower case.
    key: String,
    /// The routines that name its table, in the same form.
    routines: String,
    /// Each new row gets a key of its own from the server.
    is_generated: bool,
}

impl UniqueRule {
    /// `query` gives the fields in their order, with the table in place of the site.
    pub(in crate::engine) fn read(link: &mut Link, query: &str) -> Result<Vec<Self>> {
        let rule = |row: &Row| {
            let [
                name,
                site,
                guard,
                in_errors,
                table,
                key,
                routines,
                is_generated,
            ] = row.columns();
            let words = |text: &str| {
                format!(
                    " {} ",
                    text.to_lowercase()
                        .replace(['(', ')', ',', '"', '`', ':'], " ")
                )
            };
            Self {
                name: name.into(),
                site: Site::Constraint {
                    table: site.into(),
                    name: name.into(),
                },
                guard: guard.into(),
                in_errors: in_errors.into(),
                may_share_name: false,
                table: table.into(),
                key: words(key),
                routines: words(routines),
                is_generated: row::flag(is_generated),
            }
        };
        Ok(link.query(query)?.iter().map(rule).collect())
    }

    /// Whether it is what the statement has failed on, with this message.
    pub fn has_refused(&self, sql: &str, message: &str, dialect: &dyn Dialect) -> bool {
        message.contains(&self.in_errors) && (!self.may_share_name || self.may_stop(sql, dialect))
    }

    /// Whether it may be what a statement has waited for.
    pub fn may_stop(&self, sql: &str, dialect: &dyn Dialect) -> bool {
        let tokens = dialect.about().syntax.tokens(sql);
        let names_any = |tokens: &[Token], names: &str| {
            let mut own = tokens.iter().filter_map(Token::name);
            own.any(|name| names.contains(&format!(" {} ", name.to_lowercase())))
        };
        let mut written = dialect.written_tables(sql).into_iter();
        if !written.any(|table| table.eq_ignore_ascii_case(&self.table)) {
            return !self.is_generated && names_any(&tokens, &self.routines);
        }
        let values = tokens
            .split(|token| token.is_any(&["WHERE", "RETURNING"]))
            .next();
        let sets_key = names_any(values.unwrap_or_default(), &self.key);
        let adds_rows = tokens
            .iter()
            .any(|token| token.is_any(&["INSERT", "REPLACE", "MERGE"]));
        sets_key || adds_rows && !self.is_generated
    }
}
