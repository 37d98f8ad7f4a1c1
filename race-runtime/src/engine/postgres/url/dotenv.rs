//! The `PG*` variables in `.env`. sqlx reads only the environment's.

use std::fs;

use sqlx::postgres::PgConnectOptions;
use url::Url;

use crate::engine::address::bad_url;
use crate::error::{Error, Result};
use crate::settings::{configured, var};
use crate::sys::files;

/// Reads `url` as sqlx would with `.env` in its environment.
pub(super) fn options(url: &str) -> Result<PgConnectOptions> {
    let own: PgConnectOptions = url.parse().map_err(bad_url)?;
    let Ok(mut full) = Url::parse(url) else {
        return Ok(own);
    };
    let own_pairs: Vec<_> = full.query_pairs().into_owned().collect();
    let defaults = [
        (
            "PGHOST",
            "host",
            full.host().is_none() && !own_pairs.iter().any(|(key, _)| key == "host"),
        ),
        ("PGPORT", "port", full.port().is_none()),
        ("PGUSER", "user", full.username().is_empty()),
        ("PGPASSWORD", "password", full.password().is_none()),
        ("PGDATABASE", "dbname", full.path().len() <= 1),
        ("PGHOSTADDR", "hostaddr", true),
        ("PGSSLMODE", "sslmode", true),
        ("PGSSLROOTCERT", "sslrootcert", true),
        ("PGSSLCERT", "sslcert", true),
        ("PGSSLKEY", "sslkey", true),
        ("PGOPTIONS", "options", true),
        ("PGAPPNAME", "application_name", true),
    ];
    // The URL's own pairs go last, where they override these, or add to them in the case of
    // `options`.
    full.set_query(None);
    for (variable, key, is_open) in defaults {
        if is_open && let Some(value) = only_in_dotenv(variable)? {
            full.query_pairs_mut().append_pair(key, &value);
            if let Err(error) = full.as_str().parse::<PgConnectOptions>() {
                return Err(
                    Error::new(format!("{variable} in .env cannot be read: {error}"))
                        .fix("Correct or remove it."),
                );
            }
        }
    }
    full.query_pairs_mut().extend_pairs(own_pairs);

    let options: PgConnectOptions = full.as_str().parse().map_err(bad_url)?;
    let has_password = full.password().is_some()
        || var("PGPASSWORD").is_some()
        || full.query_pairs().any(|(key, _)| key == "password");
    if !has_password
        && let Some(path) = only_in_dotenv("PGPASSFILE")?
        && let Some(password) = password_in(&path, &options)?
    {
        return Ok(options.password(&password));
    }
    Ok(options)
}

fn only_in_dotenv(variable: &str) -> Result<Option<String>> {
    if var(variable).is_some() {
        Ok(None)
    } else {
        configured(variable)
    }
}

/// The password on the first line of a password file that fits `options`. A missing file has none.
fn password_in(path: &str, options: &PgConnectOptions) -> Result<Option<String>> {
    let Ok(text) = fs::read_to_string(path) else {
        return Ok(None);
    };
    let port = options.get_port().to_string();
    let wanted = [
        options.get_host(),
        &port,
        options.get_database().unwrap_or_default(),
        options.get_username(),
    ];
    let fits = |fields: &Vec<String>| {
        fields.len() > wanted.len()
            && fields
                .iter()
                .zip(wanted)
                .all(|(field, value)| field == "*" || field == value)
    };
    let Some(fields) = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(split_fields)
        .find(fits)
    else {
        return Ok(None);
    };
    if !files::is_private(&fs::metadata(path)?) {
        return Err(Error::new(format!(
            "other users can read {path}, which PGPASSFILE in .env names"
        ))
        .fix("Run `chmod 600` on it. PostgreSQL's clients take no password from such a file."));
    }
    Ok(Some(fields[wanted.len()..].join(":")))
}

/// Splits a line at each colon that has no backslash before it.
fn split_fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(next) = chars.next() {
        match next {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(chars.next()),
            plain => field.push(plain),
        }
    }
    fields.push(field);
    fields
}
