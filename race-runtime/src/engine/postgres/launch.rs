//! Starting a private PostgreSQL.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Pg;
use crate::engine::Address;
use crate::engine::dialect::{Connect, Launch};
use crate::engine::pack::numbers;

/// Root's server runs as another user, who must not be let in; anyone else's folder is theirs
/// alone.
///
/// Text is compared as on a usual server, whose locale is en_US.UTF-8. On a machine without that,
/// ICU comes closest: `ka-shifted` makes it pass over spaces and punctuation, as glibc does.
/// Messages stay in English.
const SCRIPT: &str = r#"
init() { "$BIN/initdb" -D "$DIR/data" -U postgres -A trust -E UTF8 --no-locale --no-sync "$@"; }
installed() { locale -a 2> /dev/null | grep -i -x "$1\.utf-\{0,1\}8" | head -n 1; }
english=$(installed en_US)
letters=$(installed C)
{ [ -n "$english" ] && init --lc-collate="$english" --lc-ctype="$english"; } ||
    init --locale-provider=icu --icu-locale=en-US-u-ka-shifted --lc-ctype="${letters:-C}" ||
    init --lc-ctype="${letters:-C}" || exit
if [ "$OWNER" = 0 ]; then
    echo 'local all all peer map=owner' > "$DIR/data/pg_hba.conf"
    printf 'owner root postgres\n' > "$DIR/data/pg_ident.conf"
fi
exec "$BIN/postgres" -D "$DIR/data" -k "$DIR" -p 5432 -c listen_addresses= -c fsync=off \
    -c synchronous_commit=off -c full_page_writes=off -c autovacuum=off -c deadlock_timeout=10ms \
    -c jit=off -c max_connections=300 -c shared_buffers=64MB -c wal_level=minimal \
    -c max_wal_senders=0 -c min_wal_size=32MB -c max_wal_size=128MB \
    -c max_locks_per_transaction=64 -c dynamic_shared_memory_type=mmap \
    -c update_process_title=off -c timezone=UTC -c log_min_messages=fatal \
    -c log_min_error_statement=panic -c log_checkpoints=off
"#;

impl Launch for Pg {
    fn programs(&self) -> &'static [&'static str] {
        // Not initdb, which some client-only packages have too.
        &["postgres"]
    }

    fn usual_places(&self) -> Vec<PathBuf> {
        let mut places = Vec::new();
        for (parent, prefix) in [
            ("/usr/lib/postgresql", ""),
            ("/usr", "pgsql-"),
            ("/opt/homebrew/opt", "postgresql"),
            ("/usr/local/opt", "postgresql"),
            ("/Applications/Postgres.app/Contents/Versions", ""),
        ] {
            let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
            let named =
                entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
            places.extend(named.map(|entry| entry.path().join("bin")));
        }
        places.sort_by_key(|place| std::cmp::Reverse(numbers(&place.to_string_lossy()).next()));
        // Debian's pg_config is a Perl script, too slow to run in every test process.
        if !places
            .iter()
            .any(|place| place.join(self.programs()[0]).is_file())
            && let Ok(output) = Command::new("pg_config").arg("--bindir").output()
        {
            places.push(String::from_utf8_lossy(&output.stdout).trim().into());
        }
        places
    }

    fn how_to_install(&self) -> &'static str {
        "apt-get install postgresql, dnf install postgresql-server, brew install postgresql@18, \
         or conda install -c conda-forge postgresql"
    }

    fn account(&self) -> Option<&'static CStr> {
        Some(c"postgres")
    }

    fn launch_script(&self) -> &'static str {
        SCRIPT
    }

    fn stop_signal(&self) -> &'static str {
        "QUIT"
    }

    fn private_address(&self, dir: &Path) -> Address {
        let socket = Some(self.socket_in(dir, 5432));
        Address {
            socket,
            port: 5432,
            user: "postgres".into(),
            database: "postgres".into(),
            ..Address::default()
        }
    }
}
