//! What a test's database may do that its statements do not show.

/// A test's database and its neighbours, on an engine where one connection can reach them all.
#[derive(Default)]
pub(crate) struct Fence {
    pub own: String,
    pub others: Vec<String>,
    /// Lock names are left as they are, because stored routines use them too.
    pub shared_names: bool,
}

/// What a schema's own routines may do, unseen by the tap and by the lock queries.
#[derive(Clone, Copy, Default)]
pub(crate) struct Habits {
    /// Leave something in a session that no reset removes.
    pub soils_sessions: bool,
    /// Use lock names that the whole server shares.
    pub shares_names: bool,
    /// Change the schema in a way that a reset would not notice.
    pub alters_schema: bool,
    /// Give up a wait by themselves.
    pub times_out: bool,
    /// Reach tables that `touched` does not tell.
    pub hides_footprints: bool,
}
