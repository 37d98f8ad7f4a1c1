//! All that a report says. Its JSON is these types, field by field.
//!
//! Invariant: no text in them has a password, and none is escaped for any form.

use serde::Serialize;

use super::Matrix;

#[derive(Clone, Default, Serialize)]
pub(crate) struct Report {
    pub test: String,
    pub message: String,
    /// The user's `file:line`.
    pub place: Option<String>,
    pub anomaly: Option<Anomaly>,
    pub timeline: Chart,
    /// Who was waiting for what when it failed.
    pub waiting: Vec<String>,
    pub advice: Vec<String>,
    pub commands: Vec<String>,
    pub replay: Option<String>,
    pub changed_rows: Vec<ChangedTable>,
    /// So random values in them are not those of the timeline.
    pub rows_are_of_repeat: bool,
    pub nearest_serial_order: Option<Chart>,
    pub matrix: Option<Matrix>,
    pub pairs: Vec<PairReport>,
}

#[derive(Clone, Serialize)]
pub(crate) struct PairReport {
    pub title: String,
    /// Among the matrix's operations.
    pub operations: [usize; 2],
    pub report: Report,
}

/// What has happened, where the order shows it.
#[derive(Clone, Serialize)]
pub(crate) struct Anomaly {
    pub kind: &'static str,
    pub sentence: String,
    /// The numbers of the steps that it is about.
    pub steps: Vec<usize>,
}

/// One run, in order.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Chart {
    pub lanes: Vec<Lane>,
    pub steps: Vec<Step>,
    pub transactions: Vec<Transaction>,
    pub waits: Vec<Wait>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Lane {
    pub name: String,
    pub is_body: bool,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Step {
    /// From 1. A very long run lacks some from its middle.
    pub number: usize,
    pub lane: usize,
    pub is_statement: bool,
    /// The SQL, or what happened in words.
    pub text: String,
    pub parameters: Vec<String>,
    pub result: Option<Answer>,
    /// The application's `file:line`.
    pub source: Option<String>,
    pub is_marked: bool,
    pub fold: Option<Fold>,
}

/// Why a step is of little interest.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fold {
    SetUp,
    Unshared,
}

#[derive(Clone, Serialize)]
pub(crate) struct Answer {
    pub error: Option<String>,
    pub rows_returned: Option<u64>,
    pub rows_written: Option<u64>,
    pub first_row: Vec<Value>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Value {
    pub column: String,
    pub value: String,
}

/// `from` and `to` are numbers of steps, here and in a [`Wait`].
#[derive(Clone, Serialize)]
pub(crate) struct Transaction {
    pub lane: usize,
    pub from: usize,
    pub to: usize,
    pub end: TransactionEnd,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TransactionEnd {
    Committed,
    RolledBack,
    /// It was ended by COMMIT after an error, or after it had undone some of its work.
    Mixed,
    Open,
}

#[derive(Clone, Serialize)]
pub(crate) struct Wait {
    pub lane: usize,
    pub from: usize,
    pub to: usize,
    pub lock: &'static str,
    pub holder_lanes: Vec<usize>,
}

#[derive(Clone, Serialize)]
pub(crate) struct ChangedTable {
    pub table: String,
    pub columns: Vec<String>,
    pub rows: Vec<ChangedRow>,
    /// How many more have changed.
    pub left_out: usize,
}

/// A side is missing if the row was not there. A cell that is `None` is NULL.
#[derive(Clone, Default, Serialize)]
pub(crate) struct ChangedRow {
    pub before: Option<Vec<Option<String>>>,
    pub after: Option<Vec<Option<String>>>,
}

impl Anomaly {
    pub fn new(kind: &'static str, sentence: String, mut steps: Vec<usize>) -> Self {
        steps.sort_unstable();
        Self {
            kind,
            sentence,
            steps,
        }
    }
}

impl Fold {
    pub fn words(self) -> &'static str {
        match self {
            Self::SetUp => "of set-up",
            Self::Unshared => "on nothing that another actor changes or uses",
        }
    }
}

impl Answer {
    /// The count of rows, if the values do not tell it.
    pub fn count(&self) -> Option<String> {
        let rows = super::count(self.rows_written.or(self.rows_returned)?, "row");
        match (self.rows_written, self.rows_returned) {
            _ if self.error.is_some() => None,
            _ if self.first_row.is_empty() => Some(rows),
            (None, Some(1)) => None,
            (Some(1), _) => Some(rows),
            _ => Some(format!("first of {rows}")),
        }
    }
}
