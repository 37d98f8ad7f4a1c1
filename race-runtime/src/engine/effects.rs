//! What a test's database may do that its statements do not show.

/// A test's database and its neighbours, on an engine where one connection can reach them all.
#[derive(Default)]
pub(crate) struct Scope {
    pub own: String,
    pub others: Vec<String>,
    /// Lock names are left as they are, because stored routines use them too.
    pub keeps_lock_names: bool,
}

/// What a schema's own routines may do, unseen by the proxy and by the lock queries.
#[derive(Clone, Copy, Default)]
pub(crate) struct SchemaEffects {
    /// Leave something in a session that no reset removes.
    pub taints_sessions: bool,
    /// Use lock names that the whole server shares.
    pub uses_global_lock_names: bool,
    /// Change the schema in a way that a reset would not notice.
    pub alters_schema: bool,
    /// Give up a wait by themselves.
    pub sets_timeouts: bool,
    /// Reach tables that `touched` does not tell.
    pub hides_footprints: bool,
}
