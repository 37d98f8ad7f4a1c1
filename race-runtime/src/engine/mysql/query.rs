//! Reading the answers to the harness's own queries.

use super::codes::{capability, status};
use super::login::LoginOptions;
use super::packet::{self, ERR, OK};
use crate::engine::Link;
use crate::engine::fields::{Fields, text};
use crate::engine::row::{Answer, Row};
use crate::error::{Error, Result, SqlError};

/// Reads the answer to one query.
pub(super) fn receive(link: &mut Link) -> Result<Answer> {
    let no_eof = LoginOptions::of(&link.profile).flags & capability::DEPRECATE_EOF != 0;
    let mut rows = Vec::new();
    let mut completed = 0;
    loop {
        let mut payload = next(link, completed)?;
        if payload.first() != Some(&OK) {
            let columns = packet::number(&mut Fields(&payload))
                .ok_or_else(|| Error::protocol("a result has no number of columns"))?;
            for _definition in 0..columns {
                next(link, completed)?;
            }
            if !no_eof {
                next(link, completed)?;
            }
            payload = next(link, completed)?;
            while !packet::ends_rows(&payload, payload.len()) {
                rows.push(text_row(&payload, columns));
                payload = next(link, completed)?;
            }
        }
        let ending = packet::ending(&payload, no_eof)
            .ok_or_else(|| Error::protocol("a result has no end"))?;
        if ending.status & status::MORE_RESULTS == 0 {
            let in_transaction = ending.status & status::IN_TRANS != 0;
            return Ok(Answer {
                rows,
                in_transaction,
            });
        }
        completed += 1;
    }
}

/// The next payload, after `completed` statements of the query have succeeded.
fn next(link: &mut Link, completed: usize) -> Result<Vec<u8>> {
    let (payload, _) = packet::read(&mut link.socket)?;
    if payload.first() == Some(&ERR) {
        return Err(SqlError {
            completed,
            ..packet::error(&payload)
        }
        .into());
    }
    Ok(payload)
}

fn text_row(payload: &[u8], columns: u64) -> Row {
    let mut fields = Fields(payload);
    let value = |_| match fields.0.first() {
        Some(&packet::NULL) => fields.bytes(1).and(None),
        _ => packet::string(&mut fields).map(text),
    };
    Row((0..columns).map(value).collect())
}
