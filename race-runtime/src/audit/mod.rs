//! The audit of a suite: each protection, and the tests that need it.
//!
//! `audit.json` also holds each test's own record, from which the rest is made again whenever a test
//! adds one. Tests of any process take turns by a lock on a file.

mod summary;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::{reports_folder, settings};

/// What one test has found out about one protection at one site.
pub(crate) struct Entry {
    pub guard: String,
    /// What sort of thing the site is.
    pub kind: String,
    pub site: String,
    /// The same for two spellings of the site.
    pub key: String,
    pub verdict: Verdict,
}

#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Needed,
    Unneeded,
    Unclear,
}

/// A test binary as it was built.
struct Build {
    package: String,
    binary: PathBuf,
    built_at: String,
    root_file: Option<String>,
}

impl Verdict {
    /// The list that the test is in.
    fn list(self) -> &'static str {
        match self {
            Self::Needed => "needed_by",
            Self::Unneeded => "not_needed_by",
            Self::Unclear => "unclear_for",
        }
    }
}

fn built_at(binary: &Path) -> io::Result<String> {
    let age = binary.metadata()?.modified()?.duration_since(UNIX_EPOCH);
    Ok(age.unwrap_or_default().as_nanos().to_string())
}

/// The source file of its target, which cargo lists first beside it. Its name would not do: that of
/// a library's tests may be that of a program's.
fn root_file(binary: &Path) -> Option<String> {
    let list = fs::read_to_string(binary.with_extension("d")).ok()?;
    let (_, sources) = list.split_once(": ")?;
    Some(sources.split_inclusive(".rs").next()?.into())
}

impl Build {
    fn current() -> io::Result<Self> {
        let binary = std::env::current_exe()?;
        Ok(Self {
            package: settings::crate_root().to_string_lossy().into(),
            built_at: built_at(&binary)?,
            root_file: root_file(&binary),
            binary,
        })
    }

    /// Whether the record's binary has been built again, or this one has taken its place.
    fn outdates(&self, record: &Value) -> bool {
        let binary = Path::new(record["binary"].as_str().unwrap_or_default());
        let is_same_target = record["package"] == self.package
            && self
                .root_file
                .as_ref()
                .is_some_and(|own| record["root_file"] == *own);
        is_same_target && binary != self.binary
            || built_at(binary)
                .ok()
                .is_none_or(|own| record["built_at"] != own)
    }
}

/// Adds a test's entries to the audit in the folder of reports.
pub(crate) fn add(test: &str, entries: Vec<Entry>) -> Result<()> {
    let folder = reports_folder::path();
    write(&folder, test, entries)
        .map_err(|error| Error::new(format!("cannot write in {}: {error}", folder.display())))
}

fn write(folder: &Path, test: &str, entries: Vec<Entry>) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let turn = File::create(folder.join(".audit.lock"))?;
    turn.lock()?;

    // What cannot be read is from no build that counts.
    let earlier = fs::read(folder.join("audit.json")).unwrap_or_default();
    let mut earlier: Value = serde_json::from_slice(&earlier).unwrap_or_default();
    let records = earlier.get_mut("records").and_then(Value::as_array_mut);
    let mut records = records.map(std::mem::take).unwrap_or_default();
    let build = Build::current()?;
    records.retain(|record| !build.outdates(record));
    for entry in entries {
        let record = json!({
            "test": test,
            "package": build.package,
            "binary": build.binary.to_string_lossy(),
            "built_at": build.built_at,
            "root_file": build.root_file,
            "guard": entry.guard,
            "kind": entry.kind,
            "site": entry.site,
            "key": entry.key,
            "list": entry.verdict.list(),
        });
        let fields = ["test", "binary", "guard", "kind", "key", "list"];
        records.retain(|own| fields.iter().any(|field| own[field] != record[field]));
        records.push(record);
    }

    let protections = summary::protections(&records);
    let markdown = summary::markdown(&protections);
    let page = summary::page(&protections);
    let protections = Vec::from_iter(protections.iter().map(summary::Protection::json));
    let all = json!({ "protections": protections, "records": records });
    reports_folder::write(&folder.join("audit.json"), &format!("{all:#}\n"))?;
    reports_folder::write(&folder.join("audit.md"), &markdown)?;
    reports_folder::write(&folder.join("audit.html"), &page)
}
