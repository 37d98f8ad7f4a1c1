//! A failure as the user gets it: its report, and the files of that.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::verdict::Found;
use crate::error::Error;
use crate::harness::{Fnv, lock};
use crate::report::{Author, Fault, PairReport, Report, page, shorten, terminal};
use crate::{reports_folder, settings};

/// Why a test failed. `Display` is the whole report: as wide as the terminal, or as a width such as
/// `{failure:120}` says.
#[derive(Clone)]
pub struct Failure(Arc<Facts>);

struct Facts {
    message: String,
    report: Report,
    runs: u64,
    racing_pairs: Vec<[String; 2]>,
    /// `None` for a test that should fail.
    page: Option<Result<PathBuf, String>>,
}

/// What a test says about its failure, besides what was found.
pub(super) struct Closing {
    pub author: Author,
    pub runs: u64,
    /// The command that opens its database.
    pub kept: Option<String>,
    pub has_files: bool,
}

impl Failure {
    /// What went wrong, without the timeline or advice. `#[should_panic(expected = "..")]` looks in
    /// this.
    ///
    /// If an expectation failed because a task finished with an error, that error is part of it.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// How often the body ran, the failing run included. Its repeat for the report is not counted.
    pub fn runs(&self) -> u64 {
        self.0.runs
    }

    /// The token that runs the failing order again, if an exploration found it. Under
    /// [`Pairs`](crate::Pairs), it is that of the first pair that has one.
    pub fn replay(&self) -> Option<&str> {
        let report = &self.0.report;
        let mut all = [report]
            .into_iter()
            .chain(report.pairs.iter().map(|own| &own.report));
        all.find_map(|own| own.replay.as_deref())
    }

    /// The operations of [`Pairs`](crate::Pairs) that race and are not allowed to, in the order in which
    /// they were added.
    pub fn racing_pairs(&self) -> Vec<(&str, &str)> {
        let pairs = self.0.racing_pairs.iter();
        pairs.map(|[a, b]| (a.as_str(), b.as_str())).collect()
    }

    /// The report's HTML file, if one could be written. Its JSON is beside it, with the extension
    /// `json`.
    pub fn report_path(&self) -> Option<&Path> {
        self.0.page.as_ref()?.as_deref().ok()
    }

    /// The test could not start.
    pub(crate) fn of(error: Error, test: &str, has_files: bool) -> Self {
        let closing = Closing {
            author: Author {
                test: test.into(),
                ..Author::default()
            },
            runs: 0,
            kept: None,
            has_files,
        };
        Self::new(&Box::<Found>::from(Fault::from(error)), closing)
    }

    pub(super) fn new(found: &Found, closing: Closing) -> Self {
        let mut report = report_of(found, &closing.author);
        if let Some(command) = closing.kept {
            let kept = format!("Its database is kept for an hour:\n{command}");
            report.commands.insert(0, kept);
        }
        let races = found.pairs.iter().filter(|pair| pair.is_race);
        Self(Arc::new(Facts {
            message: closing.author.secrets.hide(&found.message()),
            runs: closing.runs,
            racing_pairs: races.map(|pair| pair.names.clone()).collect(),
            page: closing.has_files.then(|| write_files(&report)),
            report,
        }))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = f.width().unwrap_or_else(settings::columns);
        f.write_str(&terminal::render(&self.0.report, columns))?;
        match &self.0.page {
            Some(Ok(path)) => write!(f, "\n\nThe whole report: {}", path.display()),
            Some(Err(why)) => write!(f, "\n\n{why}"),
            None => Ok(()),
        }
    }
}

/// The report too, so that `unwrap` shows it as it is meant to be read.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}\n")
    }
}

impl std::error::Error for Failure {}

fn report_of(found: &Found, author: &Author) -> Report {
    if let Some(backtrace) = &found.fault.backtrace {
        eprintln!("Backtrace of the panic in {}:\n{backtrace}", author.test);
    }
    let mut report = author.report(&found.fault, &found.story, &found.evidence);
    report.replay = found.token.as_ref().map(ToString::to_string);
    let command = |token| format!("RACE_REPLAY={token} cargo test {}", filter(&author.test));
    report.commands.extend(report.replay.as_ref().map(command));
    report.matrix.clone_from(&found.matrix);
    for pair in &found.pairs {
        report.pairs.push(PairReport {
            title: pair.title.clone(),
            operations: [pair.pair.0, pair.pair.1],
            report: report_of(&pair.found, author),
        });
    }
    report
}

/// The test's name as one word for a shell.
fn filter(test: &str) -> String {
    // libtest's names leave the crate out.
    let filter = test.split_once("::").map_or(test, |(_, rest)| rest);
    if filter
        .chars()
        .all(|c| c.is_alphanumeric() || "_:-".contains(c))
    {
        filter.into()
    } else {
        format!("'{}'", shorten(filter, 200).replace('\'', r"'\''"))
    }
}

/// It is the same each time that the suite runs, so the folder does not grow.
fn file_name(test: &str) -> String {
    const LONGEST: usize = 100;
    static FAILURES: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
    // A builder may give many tests one name, and libtest names each thread after its test.
    let whose = Fnv::default()
        .with(test)
        .with(std::thread::current().name().unwrap_or_default())
        .with(settings::crate_root().as_os_str().as_encoded_bytes());
    let nth = *lock(&FAILURES)
        .entry(whose.0)
        .and_modify(|n| *n += 1)
        .or_insert(0);
    let words = test.split(|c: char| !c.is_alphanumeric() && c != '_');
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(LONGEST))..];
    format!("{name}_{:08x}", whose.with(nth.to_le_bytes()).0 >> 32)
}

/// Gives the page's path, or a sentence that says why there is none.
fn write_files(report: &Report) -> Result<PathBuf, String> {
    let folder = reports_folder::path();
    let page = folder.join(file_name(&report.test)).with_extension("html");
    let write = || -> io::Result<()> {
        std::fs::create_dir_all(&folder)?;
        let json = serde_json::to_string_pretty(report)?;
        reports_folder::write(&page.with_extension("json"), &json)?;
        reports_folder::write(&page, &page::render(report))
    };
    write().map_err(|error| {
        let folder = shorten(&folder.to_string_lossy(), 500);
        format!("No page was written in {folder}: {error}. Set RACE_REPORT_DIR to another folder.")
    })?;
    Ok(page)
}
