//! PostgreSQL 15 and later.

mod capture;
mod catalog;
mod clock;
mod codes;
mod connect;
mod effects;
#[cfg(test)]
mod fuzz;
mod greeting;
mod guards;
mod inspect;
mod launch;
mod login;
mod meaning;
mod message;
mod plan;
mod query;
mod requirements;
mod reset;
mod rights;
mod row_stop;
mod rows;
mod script;
mod snapshot;
mod store;
mod transactions;
mod url;
mod values;
mod waits;
mod wire;

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgQueryResult, PgSslMode};
use sqlx::{Execute, Executor, Postgres};

use super::{Driver, Endpoint, Engine, Sealed};
use crate::sql::Syntax;

struct Pg;

const SYNTAX: Syntax = Syntax {
    dollars: true,
    backslashes: false,
    backticks: false,
    hash_comments: false,
};

/// Objects with a lower oid are the server's own. SQL texts have it as `oid >= 16384`.
const FIRST_USER_OID: u64 = 16384;

impl Engine for Postgres {}

impl Driver for Postgres {
    const DIALECT: Sealed = Sealed(&Pg);

    fn options(endpoint: &Endpoint) -> PgConnectOptions {
        // Making the defaults looks up the user and probes the disk.
        static DEFAULTS: LazyLock<PgConnectOptions> =
            LazyLock::new(PgConnectOptions::new_without_pgpass);
        let options = DEFAULTS
            .clone()
            .host("127.0.0.1")
            .port(endpoint.port)
            .socket(endpoint.dir);
        options
            .username(endpoint.user)
            .password(endpoint.password)
            .database(endpoint.database)
            .ssl_mode(PgSslMode::Disable)
    }

    fn with_parameter(options: PgConnectOptions, name: &str, value: &str) -> PgConnectOptions {
        match name {
            url::APPLICATION_NAME => options.application_name(value),
            _ => options,
        }
    }

    fn execute<'c, 'q: 'c>(
        connection: &'c mut PgConnection,
        query: impl Execute<'q, Self> + 'q,
    ) -> BoxFuture<'c, sqlx::Result<PgQueryResult>> {
        connection.execute(query)
    }
}

/// `text` as a string constant, whatever `standard_conforming_strings` says.
fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
