//! Starting a private MySQL or MariaDB.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use super::My;
use crate::engine::Address;
use crate::engine::dialect::{Connect, Launch};

/// Most of MySQL's memory is performance_schema's, for histories that nothing here reads.
///
/// MariaDB's own installer needs programs from its client's package, so its system tables are made here.
const SCRIPT: &str = r#"
server=$BIN/mysqld
[ -x "$server" ] || server=$BIN/mariadbd
version=$("$server" --version)
case "$version" in *"Ver 5."*) echo "This is not supported: $version"; exit 1;; *MariaDB*)
    set -- --no-defaults --datadir="$DIR/data" --tmpdir="$DIR" --innodb-buffer-pool-size=64M \
        --innodb-log-file-size=32M --innodb-doublewrite=0 --innodb-flush-log-at-trx-commit=0 \
        --innodb-use-native-aio=0 --loose-innodb-flush-method=nosync --debug-no-sync \
        --key-buffer-size=1M --aria-pagecache-buffer-size=16M --character-set-server=utf8mb4
    [ "$OWNER" = 0 ] && set -- "$@" --user=root
    for share in "$BIN/../share/mariadb" "$BIN/../share/mysql" "$BIN/../share"; do
        ls "$share"/m*_system_tables.sql > /dev/null 2>&1 && break
    done
    mkdir "$DIR/data"
    { printf '%s;\n' 'CREATE DATABASE mysql' 'USE mysql' 'SET @auth_root_socket = NULL'
      cat "$share"/m*_system_tables.sql "$share"/m*_performance_tables.sql "$share"/m*_system_tables_data.sql
    } | "$server" "$@" --bootstrap || exit
    exec "$server" "$@" --socket="$DIR/mysql.sock" --pid-file="$DIR/mysqld.pid" --skip-networking \
        --max-connections=300 --max-allowed-packet=64M --secure-file-priv="$DIR" \
        --innodb-buffer-pool-dump-at-shutdown=0 \
        --innodb-status-output-locks --performance-schema --performance-schema-instrument='%=OFF' \
        --performance-schema-instrument=wait/lock/metadata/sql/mdl=ON \
        --performance-schema-digests-size=0
esac
set -- --no-defaults --datadir="$DIR/data" --tmpdir="$DIR" --skip-log-bin \
    --innodb-buffer-pool-size=64M --loose-innodb-redo-log-capacity=32M \
    --innodb-log-buffer-size=4M --innodb-doublewrite=0 --innodb-flush-log-at-trx-commit=0 \
    --innodb-flush-method=nosync --innodb-use-native-aio=0 --loose-innodb-log-writer-threads=0 \
    --auto-generate-certs=0 --loose-sha256-password-auto-generate-rsa-keys=0 \
    --caching-sha2-password-auto-generate-rsa-keys=0 --character-set-server=utf8mb4 \
    --collation-server=utf8mb4_0900_ai_ci
[ "$OWNER" = 0 ] && set -- "$@" --user=root
"$BIN/mysqld" "$@" --initialize-insecure --performance-schema=0 || exit
exec "$BIN/mysqld" "$@" --socket="$DIR/mysql.sock" --pid-file="$DIR/mysqld.pid" --skip-networking \
    --loose-mysqlx=0 --tls-version= --max-connections=300 --key-buffer-size=1M \
    --secure-file-priv=NULL --local-infile=1 --innodb-buffer-pool-dump-at-shutdown=0 \
    --innodb-buffer-pool-load-at-startup=0 --performance-schema-digests-size=0 \
    --performance-schema-error-size=0 --performance-schema-max-digest-length=0 \
    --performance-schema-max-sql-text-length=0 --performance-schema-accounts-size=0 \
    --performance-schema-hosts-size=0 --performance-schema-users-size=0 \
    --performance-schema-events-statements-history-long-size=0 \
    --performance-schema-events-statements-history-size=0 \
    --performance-schema-events-stages-history-long-size=0 \
    --performance-schema-events-waits-history-long-size=0 \
    --performance-schema-events-transactions-history-long-size=0 \
    --performance-schema-instrument='memory/%=OFF' \
    --performance-schema-instrument='statement/%=OFF'
"#;

impl Launch for My {
    fn programs(&self) -> &'static [&'static str] {
        &["mysqld", "mariadbd"]
    }

    fn usual_places(&self) -> Vec<PathBuf> {
        let brewed = ["/opt/homebrew/opt", "/usr/local/opt"]
            .map(|dir| ["mysql", "mysql@8.4", "mariadb"].map(|name| format!("{dir}/{name}/bin")));
        let others = ["/usr/sbin", "/usr/libexec", "/usr/local/mysql/bin"].map(String::from);
        brewed
            .into_iter()
            .flatten()
            .chain(others)
            .map(PathBuf::from)
            .collect()
    }

    fn how_to_install(&self) -> &'static str {
        "conda install -c conda-forge mysql-server, brew install mysql, dnf install mysql-server, \
         on Ubuntu apt-get install mysql-server, or on Debian apt-get install mariadb-server-core"
    }

    fn account(&self) -> Option<&'static CStr> {
        None
    }

    fn launch_script(&self) -> &'static str {
        SCRIPT
    }

    fn stop_signal(&self) -> &'static str {
        "KILL"
    }

    fn private_address(&self, dir: &Path) -> Address {
        Address {
            socket: Some(self.socket_in(dir, 0)),
            user: "root".into(),
            ..Address::default()
        }
    }
}
