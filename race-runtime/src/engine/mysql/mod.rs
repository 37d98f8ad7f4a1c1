//! MySQL 8 and later, and MariaDB 10.11 and later.

mod capture;
mod catalog;
mod clock;
mod codes;
mod connect;
mod counters;
mod flavor;
#[cfg(test)]
mod fuzz;
mod greeting;
mod guards;
mod held;
mod inspect;
mod launch;
mod login;
mod mariadb;
mod meaning;
mod metadata;
mod packet;
mod query;
mod requirements;
mod reset;
mod row_stop;
mod rows;
mod scope;
mod script;
mod snapshot;
mod store;
mod url;
mod values;
mod waits;
mod wire;

use futures_util::future::BoxFuture;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlQueryResult, MySqlSslMode};
use sqlx::{Execute, Executor, MySql};

use super::dialect::Connect;
use super::{Driver, Endpoint, Engine, Sealed};
use crate::sql::Syntax;

struct My;

/// The empty procedure that marks a database as this library's.
const MARK: &str = "_race_test_mark";

const SYNTAX: Syntax = Syntax {
    dollars: false,
    backslashes: true,
    backticks: true,
    hash_comments: true,
};

impl Engine for MySql {}

impl Driver for MySql {
    const DIALECT: Sealed = Sealed(&My);

    fn options(endpoint: &Endpoint) -> MySqlConnectOptions {
        let options = MySqlConnectOptions::new()
            .host("127.0.0.1")
            .port(endpoint.port);
        let options = options
            .socket(My.socket_in(endpoint.dir, endpoint.port))
            .ssl_mode(MySqlSslMode::Disabled);
        options
            .username(endpoint.user)
            .password(endpoint.password)
            .database(endpoint.database)
    }

    fn with_parameter(
        options: MySqlConnectOptions,
        name: &str,
        value: &str,
    ) -> MySqlConnectOptions {
        match name {
            url::TIMEZONE => options.timezone(value.to_owned()),
            url::CHARSET => options.charset(value),
            url::COLLATION => options.collation(value),
            _ => options,
        }
    }

    fn execute<'c, 'q: 'c>(
        connection: &'c mut MySqlConnection,
        query: impl Execute<'q, Self> + 'q,
    ) -> BoxFuture<'c, sqlx::Result<MySqlQueryResult>> {
        connection.execute(query)
    }
}

/// `text` as a string constant, whatever `sql_mode` says.
fn literal(text: &str) -> String {
    if text.contains('\\') {
        format!("_utf8mb4 X'{}'", hex::encode(text))
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// `CURRENT_USER()` as GRANT takes it.
pub(super) fn account(user: &str) -> String {
    let (name, host) = user.rsplit_once('@').unwrap_or((user, "%"));
    format!("{}@{}", literal(name), literal(host))
}
