//! dbmate's and goose's files, in which comments mark the upward and the downward half.

use super::step::Step;
use crate::engine::Framing;
use crate::error::{Error, Result};
use crate::sandbox::file::File;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tool {
    Dbmate,
    Goose,
}

#[derive(Clone, Copy, PartialEq)]
enum Marker {
    Up,
    /// dbmate's `migrate:up transaction:false`
    UpWithoutTransaction,
    Down,
    /// goose's, which may stand anywhere.
    NoTransaction,
    SubstituteVariables,
}

fn marker(line: &str) -> Option<(Tool, Marker)> {
    let comment = line
        .trim_start_matches('\u{feff}')
        .trim_start()
        .strip_prefix("--")?
        .to_ascii_lowercase();
    match comment.split_whitespace().collect::<Vec<_>>()[..] {
        ["migrate:up", ref options @ ..] if options.contains(&"transaction:false") => {
            Some((Tool::Dbmate, Marker::UpWithoutTransaction))
        }
        ["migrate:up", ..] => Some((Tool::Dbmate, Marker::Up)),
        ["migrate:down", ..] => Some((Tool::Dbmate, Marker::Down)),
        ["+goose", "up", ..] => Some((Tool::Goose, Marker::Up)),
        ["+goose", "down", ..] => Some((Tool::Goose, Marker::Down)),
        ["+goose", "no", "transaction", ..] => Some((Tool::Goose, Marker::NoTransaction)),
        ["+goose", "envsub", "on", ..] => Some((Tool::Goose, Marker::SubstituteVariables)),
        _ => None,
    }
}

fn markers(file: &File) -> impl Iterator<Item = (Tool, Marker)> {
    // Every process reads every migration, and most have no marker.
    let may_have_some = file.sql.contains("migrate:") || file.sql.contains("+goose");
    let text = if may_have_some { file.sql.as_str() } else { "" };
    text.lines().filter_map(marker)
}

/// The tool that wrote these files. A project that has moved to sqlx may have kept the upward
/// markers of its old files.
pub(super) fn tool(files: &[&File]) -> Option<Tool> {
    let downward = files
        .iter()
        .flat_map(|file| markers(file))
        .find(|(_, marker)| *marker == Marker::Down);
    if downward.is_none() && !files.iter().all(|file| markers(file).next().is_some()) {
        return None;
    }
    let (tool, _) = downward.or_else(|| markers(files.first()?).next())?;
    Some(tool)
}

#[derive(PartialEq)]
enum Section {
    Preamble,
    Up,
    Down,
}

/// The file without its downward half. Lines keep their numbers, for errors.
pub(super) fn upward_half(file: File, tool: Tool) -> Result<Step> {
    // Its markers cannot be told apart. Running it says what is wrong with its line endings.
    if file.sql.contains('\r') && !file.sql.contains('\n') {
        return Ok(Step::unrecorded(file, Framing::Transaction));
    }
    let up_marker = if tool == Tool::Dbmate {
        "-- migrate:up"
    } else {
        "-- +goose Up"
    };
    let unmarked = |place: &str| {
        Error::new(format!(
            "{place}: there is no `{up_marker}` above this SQL, as there is in the other \
             migrations"
        ))
        .fix("Put it on a line of its own, above the first statement.")
    };
    let mut sql = String::new();
    let mut section = Section::Preamble;
    let mut has_up = false;
    let mut framing = Framing::Transaction;
    for (index, line) in file
        .sql
        .trim_start_matches('\u{feff}')
        .split_inclusive('\n')
        .enumerate()
    {
        let place = || format!("{}:{}", file.name, index + 1);
        let is_sql = || !line.trim().is_empty() && !line.trim().starts_with("--");
        match marker(line).map(|(_, marker)| marker) {
            Some(Marker::Up) => section = Section::Up,
            Some(Marker::UpWithoutTransaction) => {
                section = Section::Up;
                framing = Framing::OneByOne;
            }
            Some(Marker::Down) => section = Section::Down,
            Some(Marker::NoTransaction) => framing = Framing::OneByOne,
            Some(Marker::SubstituteVariables) if section != Section::Down => {
                return Err(Error::new(format!("{}: ENVSUB is not supported", place()))
                    .fix("Set `migrations = false`, and run goose itself in `prepare`."));
            }
            None if section == Section::Preamble && is_sql() => return Err(unmarked(&place())),
            _ => {}
        }
        has_up |= section == Section::Up;
        sql += if section == Section::Down { "\n" } else { line };
    }
    if !has_up {
        return Err(unmarked(&file.name));
    }
    Ok(Step::unrecorded(
        File {
            name: file.name,
            sql,
        },
        framing,
    ))
}
