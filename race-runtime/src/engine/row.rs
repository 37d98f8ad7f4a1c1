//! The rows of the harness's own queries, in text form.
//!
//! A query with several columns names them with [`Row::columns`], and reads each with the functions
//! here.

use std::str::FromStr;

use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct Row(pub Vec<Option<String>>);

impl Row {
    /// The column's text, which is empty for NULL.
    pub fn text(&self, column: usize) -> &str {
        self.0
            .get(column)
            .and_then(Option::as_deref)
            .unwrap_or_default()
    }

    /// The text of the first columns, for giving each a name.
    pub fn columns<const N: usize>(&self) -> [&str; N] {
        std::array::from_fn(|column| self.text(column))
    }

    pub fn number<N: FromStr>(&self, column: usize) -> Result<N> {
        number(self.text(column))
    }

    pub fn flag(&self, column: usize) -> bool {
        flag(self.text(column))
    }
}

/// The server's answer to one query, of any number of statements.
pub(super) struct Answer {
    pub rows: Vec<Row>,
    /// A transaction is left open.
    pub in_transaction: bool,
}

pub(super) fn number<N: FromStr>(text: &str) -> Result<N> {
    text.parse()
        .map_err(|_| Error::protocol(&format!("`{text}` came in place of a number")))
}

/// A number, or `None` for NULL.
pub(super) fn optional_number<N: FromStr>(text: &str) -> Result<Option<N>> {
    if text.is_empty() {
        return Ok(None);
    }
    number(text).map(Some)
}

/// NULL counts as false.
pub(super) fn flag(text: &str) -> bool {
    matches!(text, "t" | "1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_a_number_is_an_error() {
        assert_eq!(number::<u8>("7").unwrap(), 7);
        assert_eq!(optional_number::<u8>("").unwrap(), None);
        assert!(number::<u8>("").is_err());
        assert!(optional_number::<u8>("-1").is_err());
    }
}
