//! Knowing the columns of the rows that come, so that a report can show the first.
//!
//! The server describes a statement's columns when it is prepared, or just before its rows, or
//! both. In the first case it is the Bind that says how the values are written.

use std::sync::{Arc, OnceLock};

use crate::engine::fields::Fields;
use crate::engine::postgres::{message, values};
use crate::timeline::{FirstRow, Params};

const BINARY: [u8; 2] = [0, 1];

/// The body of a RowDescription, once the server has sent it.
pub(super) type Columns = Arc<OnceLock<Arc<[u8]>>>;

#[derive(Clone, Default)]
pub(super) struct Results {
    pub columns: Columns,
    /// Format codes: one for all columns, or one for each. With none, the description has them.
    formats: Vec<u8>,
}

impl Results {
    pub fn described(body: &[u8]) -> Self {
        Self {
            columns: Arc::new(OnceLock::from(Arc::from(body))),
            formats: Vec::new(),
        }
    }

    /// `bind` is the start of a Bind, from its parameters' format codes on.
    pub fn bound(&self, bind: &[u8]) -> Self {
        let mut fields = Fields(bind);
        let mut formats = || {
            codes(&mut fields)?;
            message::values(&mut fields);
            codes(&mut fields)
        };
        Self {
            columns: self.columns.clone(),
            // They are out of sight behind long parameters. Rust's drivers all ask for binary.
            formats: formats().unwrap_or(&BINARY).into(),
        }
    }

    pub fn first_row(&self, row: &[u8]) -> Option<Arc<FirstRow>> {
        Some(Arc::new(FirstRow {
            bytes: row[..row.len().min(Params::KEPT)].into(),
            columns: self.columns.get()?.clone(),
            formats: self.formats.clone(),
            decode: values::of_row,
        }))
    }
}

fn codes<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let count = u16::from_be_bytes(fields.array()?);
    fields.bytes(2 * usize::from(count))
}
