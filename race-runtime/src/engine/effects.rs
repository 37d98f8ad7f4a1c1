//! What a test's database may do that its statements do not show.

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
    /// Read the *horizon*: which transactions are open on the whole server.
    pub reads_horizon: bool,
}

impl SchemaEffects {
    /// One letter for each field, for a snapshot.
    pub(super) fn pack(self) -> String {
        let fields = [
            self.taints_sessions,
            self.uses_global_lock_names,
            self.alters_schema,
            self.sets_timeouts,
            self.hides_footprints,
            self.reads_horizon,
        ];
        fields
            .iter()
            .map(|is_set| if *is_set { 't' } else { 'f' })
            .collect()
    }

    pub(super) fn unpack(packed: &str) -> Option<Self> {
        let mut fields = packed.chars().map(|letter| letter == 't');
        Some(Self {
            taints_sessions: fields.next()?,
            uses_global_lock_names: fields.next()?,
            alters_schema: fields.next()?,
            sets_timeouts: fields.next()?,
            hides_footprints: fields.next()?,
            reads_horizon: fields.next()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::SchemaEffects;

    #[test]
    fn each_effect_survives_a_snapshot() {
        for packed in ["tfffff", "ftffff", "fftfff", "ffftff", "fffftf", "ffffft"] {
            assert_eq!(SchemaEffects::unpack(packed).unwrap().pack(), packed);
        }
        assert!(SchemaEffects::unpack("fff").is_none());
    }
}
