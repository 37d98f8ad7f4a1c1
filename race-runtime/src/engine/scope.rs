//! What a test's statements may reach.

/// A test's database and its neighbours, on an engine where one connection can reach them all.
#[derive(Default)]
pub(crate) struct Scope {
    pub own: String,
    pub others: Vec<String>,
    /// Lock names are left as they are, because stored routines use them too.
    pub keeps_lock_names: bool,
    #[cfg(feature = "mysql")]
    pub is_mariadb: bool,
}
