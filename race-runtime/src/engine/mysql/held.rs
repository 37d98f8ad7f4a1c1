//! The kinds of lock that a connection has.

pub(super) struct Held {
    pub name: bool,
    pub table: bool,
    pub record: bool,
    /// It has begun to lock rows, whether or not it found any.
    pub asked_for_rows: bool,
}
