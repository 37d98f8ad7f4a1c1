//! Every environment variable that the library reads.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use crate::error::{Error, Result};

pub(crate) struct Settings {
    pub timeout: Option<Duration>,
    pub replay: Option<String>,
    pub trace: bool,
    pub keep: bool,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let timeout = |text: String| {
            let parsed = humantime::parse_duration(&text).ok().filter(|time| !time.is_zero());
            parsed.ok_or_else(|| {
                Error::new(format!("RACE_TIMEOUT is `{text}`, which is not a length of time"))
                    .fix("Give a number above zero and a unit, such as RACE_TIMEOUT=60s.")
            })
        };
        let flag = |name| var(name).is_some_and(|value| value != "0" && value != "false");
        Ok(Self {
            timeout: var("RACE_TIMEOUT").map(timeout).transpose()?,
            replay: var("RACE_REPLAY"),
            trace: flag("RACE_TRACE"),
            keep: flag("RACE_KEEP"),
        })
    }
}

/// A variable from the environment, or else from `.env`. Empty counts as unset.
pub(crate) fn configured(name: &str) -> Result<Option<String>> {
    static DOTENV: LazyLock<Result<HashMap<String, String>>> = LazyLock::new(read_dotenv);
    let value = match std::env::var(name) {
        Ok(value) => Some(value),
        Err(_) => DOTENV.as_ref().map_err(Error::clone)?.get(name).cloned(),
    };
    Ok(value.filter(|value| !value.is_empty()))
}

fn read_dotenv() -> Result<HashMap<String, String>> {
    let root = crate_root();
    let Some(path) = root.ancestors().map(|dir| dir.join(".env")).find(|path| path.is_file()) else {
        return Ok(HashMap::new());
    };
    let bad = |why: &str| {
        Error::new(format!("cannot read {}: {why}", path.display()))
            .fix("Save it as UTF-8 with one NAME=value to a line, and quote values that have spaces.")
    };
    let text = std::fs::read_to_string(&path).map_err(|error| bad(&error.to_string()))?;
    // dotenvy's own error quotes the line, which may hold a password.
    let entries = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes()).enumerate();
    entries.map(|(n, entry)| entry.map_err(|_| bad(&format!("entry {} is malformed", n + 1)))).collect()
}

/// The folder of the package under test, which relative paths start from.
pub(crate) fn crate_root() -> PathBuf {
    var("CARGO_MANIFEST_DIR").map(PathBuf::from).or_else(|| std::env::current_dir().ok()).unwrap_or_default()
}

pub(crate) fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
