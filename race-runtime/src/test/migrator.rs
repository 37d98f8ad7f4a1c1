//! sqlx's `Migrator`, of either version.

use std::sync::{Arc, LazyLock};

use crate::sandbox::Migrations;

/// A `sqlx::migrate::Migrator`: that of sqlx 0.9, or with the feature `sqlx08` that of 0.8.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no migrator that a race test can run",
    note = "a `Migrator` of sqlx 0.8 needs race-runtime's feature `sqlx08`"
)]
pub trait SqlxMigrator {
    #[doc(hidden)]
    fn read(&self) -> Read;
}

/// It cannot be named outside the crate, which seals the trait.
pub struct Read(pub(super) Migrations);

impl SqlxMigrator for sqlx::migrate::Migrator {
    fn read(&self) -> Read {
        Read(Migrations::of(self))
    }
}

#[cfg(feature = "sqlx08")]
#[diagnostic::do_not_recommend]
impl SqlxMigrator for sqlx08::migrate::Migrator {
    fn read(&self) -> Read {
        use sqlx::migrate::{Migration, MigrationType, Migrator};
        use sqlx::{AssertSqlSafe, SqlSafeStr};

        let upward = self
            .iter()
            .filter(|own| own.migration_type.is_up_migration());
        let translate = |own: &sqlx08::migrate::Migration| Migration {
            version: own.version,
            description: own.description.clone(),
            migration_type: MigrationType::Simple,
            sql: AssertSqlSafe(&*own.sql).into_sql_str(),
            checksum: own.checksum.clone(),
            no_tx: own.no_tx,
        };
        Migrator::with_migrations(upward.map(translate).collect()).read()
    }
}

macro_rules! through_pointers {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<M: SqlxMigrator> SqlxMigrator for $pointer {
            fn read(&self) -> Read {
                M::read(self)
            }
        }
    )*};
}

through_pointers!(&M, Box<M>, Arc<M>, LazyLock<M>);
