//! The folder in which reports and the audit are written.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::harness::secret;
use crate::settings::{crate_root, var};

/// By default, `race` in cargo's target folder.
pub(crate) fn path() -> PathBuf {
    let target = || {
        let binary = std::env::current_exe().ok()?;
        let is_target = |folder: &&Path| folder.join("CACHEDIR.TAG").is_file();
        binary.ancestors().find(is_target).map(Path::to_owned)
    };
    match var("RACE_REPORT_DIR") {
        Some(asked) => crate_root().join(asked),
        None => target()
            .unwrap_or_else(|| crate_root().join("target"))
            .join("race"),
    }
}

/// A reader finds the whole file or none, even if the process is killed.
pub(crate) fn write(file: &Path, text: &str) -> io::Result<()> {
    let draft = file.with_file_name(format!(".{}.new", secret(8)));
    let written = fs::write(&draft, text).and_then(|()| fs::rename(&draft, file));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
