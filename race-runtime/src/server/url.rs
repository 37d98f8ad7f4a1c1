//! Which URL names a test's server.

use crate::engine::{Dialect, SCHEMES};
use crate::error::{Error, Result};
use crate::settings::configured;

/// The URL that the test gives, or else the engine's own variable, or else `DATABASE_URL`.
pub(super) fn choose(dialect: &dyn Dialect, given: Option<&str>) -> Result<Option<String>> {
    let about = dialect.about();
    let checked = |source: &str, url: String| {
        if about.schemes.contains(&scheme(&url).as_str()) {
            return Ok(Some(url));
        }
        Err(
            Error::new(format!("{source} is not a {} URL", about.name)).fix(format!(
                "Write it as {}://user:password@host:port/database.",
                about.schemes[0]
            )),
        )
    };
    if let Some(url) = given {
        return checked("the test's server", url.into());
    }
    if let Some(url) = configured(about.url_variable)? {
        return checked(about.url_variable, url);
    }
    match configured("DATABASE_URL")? {
        None => Ok(None),
        // Another engine's URL is not for this test. A misspelt one must not lead to the private
        // server.
        Some(url) if is_other_engine(&scheme(&url), about.schemes) => Ok(None),
        Some(url) => checked("DATABASE_URL", url),
    }
}

fn scheme(url: &str) -> String {
    url.trim()
        .split_once(':')
        .unwrap_or_default()
        .0
        .to_ascii_lowercase()
}

fn is_other_engine(scheme: &str, own: &[&str]) -> bool {
    !own.contains(&scheme) && (SCHEMES.contains(&scheme) || scheme == "sqlite")
}
