//! Finding an installed server.

use std::path::{Path, PathBuf};

use crate::engine::Dialect;
use crate::error::{Error, Result};
use crate::settings::{configured, var};

/// The folder of the server's programs.
pub(super) fn programs(dialect: &dyn Dialect) -> Result<PathBuf> {
    let about = dialect.about();
    let program = dialect.programs()[0];
    if let Some(dir) = configured(about.bin_variable)? {
        return Path::new(&dir)
            .canonicalize()
            .ok()
            .filter(|dir| dialect.programs().iter().any(|own| dir.join(own).is_file()))
            .ok_or_else(|| {
                Error::new(format!(
                    "{} is {dir}, which has no `{program}`",
                    about.bin_variable
                ))
                .fix(format!(
                    "Set it to the folder of the server's programs. To install them: {}.",
                    dialect.how_to_install()
                ))
            });
    }
    // A link to a program of another name, as MariaDB's `mysqld` is, comes last.
    let is_itself = |path: &PathBuf| path.ends_with(program);
    let mut any = dialect
        .programs()
        .iter()
        .flat_map(|own| installed(dialect, own));
    let found = installed(dialect, program)
        .find(is_itself)
        .or_else(|| any.next());
    found
        .and_then(|path| path.parent().map(Path::to_owned))
        .ok_or_else(|| {
            Error::new(format!(
                "no {} is installed, and no URL names one",
                about.name
            ))
            .fix(format!(
                "Install one: {}. Or set {} to the folder of `{program}`, \
             or DATABASE_URL to a running server.",
                dialect.how_to_install(),
                about.bin_variable
            ))
        })
}

/// Each copy of the server's program, the best first, with links followed.
fn installed(dialect: &dyn Dialect, program: &'static str) -> impl Iterator<Item = PathBuf> {
    let home = var("HOME").unwrap_or_default();
    let conda = ["miniforge3", "miniconda3", "anaconda3", "micromamba"]
        .map(|name| format!("{home}/{name}"));
    let conda = var("CONDA_PREFIX")
        .into_iter()
        .chain(conda)
        .chain(["/opt/conda".into()]);
    let usual = std::iter::once_with(|| dialect.usual_places()).flatten();
    let elsewhere = usual
        .chain(conda.map(|prefix| Path::new(&prefix).join("bin")))
        .map(move |dir| dir.join(program));
    let all = which::which_all(program)
        .into_iter()
        .flatten()
        .chain(elsewhere);
    all.filter_map(|path| path.canonicalize().ok())
        .filter(|path| path.is_file())
}
