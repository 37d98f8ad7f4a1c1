//! Reading InnoDB's status, which is the only account of row locks that is never stale.
//!
//! It always says what each transaction waits for. It lists what they hold only if
//! `innodb_status_output_locks` is on, and then only the first ten locks of each.

use crate::engine::Link;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Status {
    pub transactions: Vec<Transaction>,
    /// It was too long, and some transactions are missing.
    pub is_cut: bool,
}

#[derive(Default)]
pub(super) struct Transaction {
    pub session: u64,
    pub has_locks: bool,
    pub has_row_locks: bool,
    pub wanted: Option<DataLock>,
    /// In microseconds.
    pub waited: u64,
    pub held: Vec<DataLock>,
    /// The list has been cut short.
    pub holds_more: bool,
}

/// A lock on a table, or on some records of one page.
#[derive(Clone, Default)]
pub(super) struct DataLock {
    /// The table's name, or the page's numbers.
    place: String,
    /// Empty for a table.
    records: Vec<u32>,
    /// Such as `X locks rec but not gap`.
    mode: String,
}

/// The record that stands for the end of a page. A lock on it is one on the gap before it.
const SUPREMUM: u32 = 1;

impl Transaction {
    /// Whether `held` is all that it holds. Any lock on a row comes with one on its table.
    pub fn is_listed(&self) -> bool {
        !self.held.is_empty() && !self.holds_more
    }
}

impl DataLock {
    pub fn is_on_table(&self) -> bool {
        self.records.is_empty()
    }

    pub fn is_for_insert(&self) -> bool {
        self.mode.contains("insert intention")
    }

    pub fn is_exclusive(&self) -> bool {
        self.mode.starts_with('X')
    }

    fn is_waiting(&self) -> bool {
        self.mode.ends_with("waiting")
    }

    /// Whether this request must wait for `other`.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        if self.place != other.place {
            return false;
        }
        let Some(record) = self.records.first() else {
            let kinds = [self, other].map(|own| own.mode.split(' ').next().unwrap_or_default());
            return !matches!(
                kinds,
                ["IS", "IS" | "IX" | "S" | "AUTO-INC"]
                    | ["IX", "IS" | "IX" | "AUTO-INC"]
                    | ["S", "IS" | "S"]
                    | ["AUTO-INC", "IS" | "IX"]
            );
        };
        let covers = if self.is_for_insert() {
            !other.mode.contains("but not gap")
        } else {
            !other.mode.contains("gap before") && *record != SUPREMUM
        };
        let is_compatible = other.is_for_insert() || !self.is_exclusive() && !other.is_exclusive();
        other.records.contains(record) && covers && !is_compatible
    }

    /// From the line that starts a lock.
    fn parse(line: &str) -> Option<Self> {
        let (start, end) = line.rsplit_once(" trx id ")?;
        let place = match start.strip_prefix("RECORD LOCKS ") {
            Some(page) => page.split_once(" n bits")?.0,
            None => start.strip_prefix("TABLE LOCK ")?,
        };
        Some(Self {
            place: place.into(),
            records: Vec::new(),
            mode: end.split_once("mode ")?.1.into(),
        })
    }
}

/// The number that follows `lead` at the start of the line.
fn number_after(line: &str, lead: &str) -> Option<u64> {
    line.strip_prefix(lead)?
        .split([' ', ','])
        .next()?
        .parse()
        .ok()
}

fn transaction(text: &str) -> Transaction {
    let mut own = Transaction::default();
    let mut locks = Vec::<DataLock>::new();
    for line in text.lines() {
        // After this line comes the statement, which is the user's text.
        if own.session == 0 {
            own.session = number_after(line, "MariaDB thread id ").unwrap_or(0);
            if line.contains(" lock struct(s)") {
                own.has_locks = !line.starts_with("0 ");
                own.has_row_locks = !line.contains(" 0 row lock(s)");
            }
        } else if let Some(micros) = number_after(line, "------- TRX HAS BEEN WAITING ") {
            own.waited = micros;
        } else if let Some(lock) = DataLock::parse(line) {
            locks.push(lock);
        } else if let Some(record) = number_after(line, "Record lock, heap no ") {
            locks
                .last_mut()
                .into_iter()
                .for_each(|lock| lock.records.push(record as u32));
        } else {
            own.holds_more |= line.contains("LOCKS PRINTED FOR THIS TRX");
        }
    }
    let (wanted, held): (Vec<_>, _) = locks.into_iter().partition(DataLock::is_waiting);
    own.wanted = wanted.into_iter().next();
    own.held = held;
    own
}

fn parse(text: &str) -> Status {
    // What comes before the list is about the latest deadlock.
    let list = text.split_once("LIST OF TRANSACTIONS FOR EACH SESSION:");
    let all = list.map_or("", |(_, list)| list).split("\n---TRANSACTION ");
    Status {
        transactions: all.skip(1).map(transaction).collect(),
        is_cut: text.contains("\n... truncated...\n") || !text.contains("END OF INNODB MONITOR"),
    }
}

pub(super) fn read(link: &mut Link) -> Result<Status> {
    let row = link.row("SHOW ENGINE INNODB STATUS")?;
    let [_engine, _name, text] = row.columns();
    Ok(parse(text))
}
