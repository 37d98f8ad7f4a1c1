//! What the library's databases are called: `race_<user>_<recipe>_<number>`.

use super::Address;
use crate::harness::digest;

const START: &str = "race_";
const USER_BYTES: usize = 3;
/// A recipe's part is a `u64` in hex.
const RECIPE_BYTES: usize = 8;

/// A lock is good only within the URL's database, so each such database has its own sandboxes. So
/// has each choice of session settings, since migrations run with them.
pub(crate) fn prefix(address: &Address) -> String {
    let settings = address.options.clone() + &address.client_query("");
    let parts = [&address.user, &address.database]
        .into_iter()
        .chain(Some(&settings).filter(|text| !text.is_empty()));
    format!("{START}{}_", digest(parts, USER_BYTES))
}

/// Whether `name` has that form. It is no proof that the database is ours.
pub(super) fn is_sandbox(name: &str) -> bool {
    let lengths = |rest: &str| {
        rest.split('_')
            .map(str::len)
            .take(2)
            .eq([2 * USER_BYTES, 2 * RECIPE_BYTES])
    };
    name.strip_prefix(START).is_some_and(lengths)
}
