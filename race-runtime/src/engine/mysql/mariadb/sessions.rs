//! The connections to a MariaDB server.

use crate::engine::pack::list;
use crate::engine::{Link, Row, row};
use crate::error::Result;

pub(in crate::engine::mysql) struct Session {
    pub id: u64,
    pub database: String,
    pub state: String,
}

pub(in crate::engine::mysql) fn all(link: &mut Link) -> Result<Vec<Session>> {
    let session = |row: &Row| {
        let [id, _user, _host, database, _command, _time, state] = row.columns();
        Ok(Session {
            id: row::number(id)?,
            database: database.into(),
            state: state.into(),
        })
    };
    loop {
        let all = link.query("SHOW PROCESSLIST")?;
        let all: Vec<_> = all.iter().map(session).collect::<Result<_>>()?;
        // The server could not look into that one just then, and has left its database out.
        if all.iter().all(|own| own.state != "Busy") {
            return Ok(all);
        }
    }
}

pub(in crate::engine::mysql) fn in_own_database(link: &mut Link) -> Result<Vec<Session>> {
    let mut all = all(link)?;
    let own = all.iter().find(|own| own.id == link.id);
    let database = own.map(|own| own.database.clone());
    all.retain(|other| Some(&other.database) == database.as_ref());
    Ok(all)
}

/// Which of the locks named `<prefix><number>_<connection>` are taken: each row has the two numbers.
pub(in crate::engine::mysql) fn named_after_them(
    link: &mut Link,
    prefix: &str,
    numbers: &[u8],
) -> Result<Vec<Row>> {
    let ids = list(all(link)?.iter().map(|own| format!("({})", own.id)));
    let numbers = list(numbers.iter().map(|own| format!("({own})")));
    link.query(&format!(
        "WITH session (id) AS (VALUES {ids}), own (number) AS (VALUES {numbers})
         SELECT number, id FROM own, session
          WHERE IS_USED_LOCK(CONCAT('{prefix}', number, '_', id)) IS NOT NULL"
    ))
}
