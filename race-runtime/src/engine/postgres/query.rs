//! The harness's own queries, and their answers.

use super::codes::{backend, frontend, sqlstate, transaction};
use super::message::{self, HEADER};
use crate::engine::fields::{Fields, text};
use crate::engine::row::{Answer, Row};
use crate::engine::{Link, discard};
use crate::error::{Result, SqlError};

/// Runs a query that is prepared on first use, since planning it costs more than running it.
pub(super) fn prepared(
    link: &mut Link,
    name: &str,
    sql: &str,
    arguments: &str,
) -> Result<Vec<Row>> {
    let execute = format!("EXECUTE {name}{arguments}");
    match link.query(&execute) {
        Err(error)
            if error
                .sql()
                .is_some_and(|error| error.state == sqlstate::INVALID_SQL_STATEMENT_NAME) =>
        {
            link.query(&format!(
                "SET plan_cache_mode = force_generic_plan; PREPARE {name} AS {sql}; {execute}"
            ))
        }
        result => result,
    }
}

/// Reads the answer to one query, and sends `copy_data` if it asks for rows.
pub(super) fn receive(link: &mut Link, copy_data: &[u8]) -> Result<Answer> {
    let socket = &mut link.socket;
    let mut rows = Vec::new();
    let mut completed = 0;
    let mut failure = None;
    // The inbox is shifted once for each read, and not for each message.
    let mut at = 0;
    loop {
        let (tag, size) = message::peek(&socket.inbox[at..])?.unwrap_or((0, HEADER));
        let Some(body) = socket.inbox.get(at + HEADER..at + size) else {
            discard(&mut socket.inbox, at);
            at = 0;
            socket.need(size)?;
            continue;
        };
        at += size;
        match tag {
            backend::DATA_ROW => {
                let values = message::values(&mut Fields(body)).into_iter();
                rows.push(Row(values.map(|value| value.map(text)).collect()));
            }
            backend::COMMAND_COMPLETE => completed += 1,
            backend::ERROR => {
                failure = Some(SqlError {
                    completed,
                    ..message::error(body)
                })
            }
            backend::COPY_IN_RESPONSE => {
                message::put(&mut socket.outbox, frontend::COPY_DATA, &[copy_data]);
                message::put(&mut socket.outbox, frontend::COPY_DONE, &[]);
            }
            backend::READY_FOR_QUERY => {
                let in_transaction = body != [transaction::IDLE];
                discard(&mut socket.inbox, at);
                return match failure {
                    Some(error) => Err(error.into()),
                    None => Ok(Answer {
                        rows,
                        in_transaction,
                    }),
                };
            }
            _ => {}
        }
    }
}
