//! Reading the environment and `.env`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::sys::process;

pub(crate) const MAX_JOBS: u32 = 256;

pub(crate) struct Settings {
    pub timeout: Option<Duration>,
    pub replay: Option<String>,
    pub jobs: Option<u32>,
    pub trace: bool,
    pub keep: bool,
    pub audit: bool,
}

impl Settings {
    pub fn read() -> Result<Self> {
        let timeout = |text: String| {
            let parsed = humantime::parse_duration(&text)
                .ok()
                .filter(|time| !time.is_zero());
            parsed.ok_or_else(|| {
                Error::new(format!(
                    "RACE_TIMEOUT is `{text}`, which is not a length of time"
                ))
                .fix("Give a number above zero and a unit, such as RACE_TIMEOUT=60s.")
            })
        };
        let jobs = |text: String| {
            let parsed = text
                .parse()
                .ok()
                .filter(|jobs| (1..=MAX_JOBS).contains(jobs));
            parsed.ok_or_else(|| {
                Error::new(format!(
                    "RACE_JOBS is `{text}`, which is no number of threads"
                ))
                .fix(format!(
                    "Give a whole number from 1 to {MAX_JOBS}, such as RACE_JOBS=4."
                ))
            })
        };
        Ok(Self {
            jobs: var("RACE_JOBS").map(jobs).transpose()?,
            timeout: var("RACE_TIMEOUT").map(timeout).transpose()?,
            replay: var("RACE_REPLAY"),
            trace: is_tracing(),
            keep: flag("RACE_KEEP"),
            audit: flag("RACE_AUDIT"),
        })
    }
}

/// Whether a variable is set to anything but `0` or `false`.
pub(crate) fn flag(name: &str) -> bool {
    var(name).is_some_and(|value| value != "0" && value != "false")
}

pub(crate) fn is_tracing() -> bool {
    flag("RACE_TRACE")
}

/// Whether each test has a process of its own.
pub(crate) fn is_nextest() -> bool {
    flag("NEXTEST")
}

/// A variable from the environment, or else from `.env`. Empty counts as unset.
pub(crate) fn configured(name: &str) -> Result<Option<String>> {
    static DOTENV: LazyLock<Result<Dotenv>> = LazyLock::new(Dotenv::read);
    let value = match std::env::var(name) {
        Ok(value) => Some(value),
        Err(_) => DOTENV.as_ref().map_err(Error::clone)?.get(name)?,
    };
    Ok(value.filter(|value| !value.is_empty()))
}

#[derive(Default)]
struct Dotenv {
    path: PathBuf,
    text: String,
    entries: Vec<(String, String)>,
}

impl Dotenv {
    fn read() -> Result<Self> {
        let Some(path) = crate_root()
            .ancestors()
            .map(|dir| dir.join(".env"))
            .find(|path| path.is_file())
        else {
            return Ok(Self::default());
        };
        let bytes = std::fs::read(&path).map_err(|error| unreadable(&path, &error.to_string()))?;
        if bytes.contains(&0) {
            return Err(unreadable(&path, "it is not UTF-8"));
        }
        let text = String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        // Other tools share the file, and a line that only they can read is no reason to fail.
        let entries = dotenvy::from_read_iter(text.as_bytes()).flatten().collect();
        Ok(Self {
            path,
            text,
            entries,
        })
    }

    /// The first entry wins, as it does for sqlx.
    fn get(&self, name: &str) -> Result<Option<String>> {
        if let Some((_, value)) = self.entries.iter().find(|(key, _)| key == name) {
            return Ok(Some(value.clone()));
        }
        let sets_it = |line: &str| {
            line.split([' ', '\t', '=', ':'])
                .find(|word| !matches!(*word, "" | "export"))
                == Some(name)
        };
        // dotenvy's own error quotes the line, which may hold a password.
        self.text.lines().position(sets_it).map_or(Ok(None), |at| {
            Err(unreadable(
                &self.path,
                &format!(
                    "{name} on line {} is malformed, or a quote above it is open",
                    at + 1
                ),
            ))
        })
    }
}

fn unreadable(path: &Path, why: &str) -> Error {
    Error::new(format!("cannot read {}: {why}", path.display()))
        .fix("Save it as UTF-8 with one NAME=value to a line, and quote values that have spaces.")
}

/// How wide a report may be: `COLUMNS`, or else the terminal.
pub(crate) fn columns() -> usize {
    let asked = var("COLUMNS").and_then(|text| text.parse().ok());
    let known = asked.or_else(process::terminal_columns);
    known.filter(|columns| *columns > 0).unwrap_or(120)
}

/// The folder that the paths of source files start from.
pub(crate) fn workspace_root() -> PathBuf {
    let package = crate_root();
    let mut folders = package.ancestors();
    let root = folders.find(|folder| folder.join("Cargo.lock").is_file());
    root.unwrap_or(&package).into()
}

/// The folder of the package under test, which relative paths start from.
pub(crate) fn crate_root() -> PathBuf {
    var("CARGO_MANIFEST_DIR")
        .map(PathBuf::from)
        .or_else(|| std::env::current_dir().ok())
        .unwrap_or_default()
}

pub(crate) fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
