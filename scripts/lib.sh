# Finds or installs what the scripts need. Sourced from the repository's root.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

has() {
    command -v "$1" > /dev/null
}

give_up() {
    echo "error: $*" >&2
    exit 1
}

# Installs packages, given their names for apt-get, dnf and brew. Fails if none of these has them.
install_packages() {
    if has apt-get && [ -n "$1" ]; then
        echo "Installing with apt-get: $1"
        as_root apt-get update -qq && as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $1 > /dev/null
    elif has dnf && [ -n "$2" ]; then
        echo "Installing with dnf: $2"
        as_root dnf install -q -y $2
    elif has brew && [ -n "$3" ]; then
        echo "Installing with brew: $3"
        brew install $3
    else
        return 1
    fi
}

# Root's PostgreSQL runs as another user, who cannot enter root's home.
if [ "$(id -u)" = 0 ]; then CACHE=/opt/race-test; else CACHE="${XDG_CACHE_HOME:-$HOME/.cache}/race-test"; fi

# Installs conda-forge packages in $CACHE/$1, unless they are there. Fails if there is no tool to do it.
install_conda() {
    local prefix="$CACHE/$1" tool
    shift
    [ -e "$prefix/.installed" ] && return
    for tool in micromamba mamba conda; do
        if has "$tool"; then
            echo "Installing with $tool, in $prefix: $*"
            rm -rf "$prefix"
            "$tool" create -q -y -p "$prefix" -c conda-forge --override-channels "$@" > /dev/null && touch "$prefix/.installed"
            return
        fi
    done
    return 1
}

# Prints the first of the folders after $1 that has the program $1.
folder_of() {
    local program=$1 folder
    shift
    for folder in "$@"; do
        if [ -x "$folder/$program" ] && ! "$folder/$program" --version | grep -qE 'MariaDB|Ver 5\.|\) (9|1[0-4])\.'; then
            echo "$folder"
            return
        fi
    done
    return 1
}

on_path() {
    dirname "$(readlink -f "$(command -v "$1" || echo "/none/$1")" || echo /none/none)"
}

find_postgres() {
    folder_of initdb "$(on_path initdb)" /usr/lib/postgresql/*/bin /usr/pgsql-*/bin {/opt/homebrew,/usr/local}/opt/postgresql*/bin "$CACHE/postgres-18/bin"
}

find_mysql() {
    folder_of mysqldump "$(on_path mysqld)" "$CACHE/mysql-8.4/bin" {/opt/homebrew,/usr/local}/opt/mysql*/bin /usr/local/mysql/bin ||
        folder_of mysqld "$(on_path mysqld)" /usr/sbin /usr/libexec
}

need_postgres() {
    if [ -z "${RACE_POSTGRES_BIN:-}" ] && ! find_postgres > /dev/null; then
        install_packages postgresql postgresql-server postgresql@18 || install_conda postgres-18 postgresql=18 || true
    fi
    RACE_POSTGRES_BIN=${RACE_POSTGRES_BIN:-$(find_postgres)} ||
        give_up "PostgreSQL 15 or later is missing. Install its server, and set RACE_POSTGRES_BIN to the folder of initdb."
    export RACE_POSTGRES_BIN
}

find_mariadb() {
    local folder
    for folder in "$(on_path mariadbd)" /usr/sbin /usr/libexec {/opt/homebrew,/usr/local}/opt/mariadb/bin; do
        [ -x "$folder/mariadbd" ] && echo "$folder" && return
    done
    return 1
}

need_mysql() {
    if [ -z "${RACE_MYSQL_BIN:-}" ] && ! find_mysql > /dev/null; then
        # Ubuntu has MySQL. Debian has only MariaDB.
        install_conda mysql-8.4 mysql-server=8.4 mysql-client=8.4 || find_mariadb > /dev/null ||
            install_packages "mysql-server mysql-client" mysql-server mysql 2> /dev/null ||
            install_packages mariadb-server-core mariadb-server mariadb || true
    fi
    RACE_MYSQL_BIN=${RACE_MYSQL_BIN:-$(find_mysql || find_mariadb)} ||
        give_up "MySQL 8 or MariaDB 10.11 is missing. Install its server, and set RACE_MYSQL_BIN to the folder of mysqld."
    export RACE_MYSQL_BIN
}

# Lets a plain `cargo test` in this checkout find the same servers. The environment still wins.
remember_servers() {
    [ -e .cargo/config.toml ] && return
    mkdir -p .cargo
    printf "[env]\nRACE_POSTGRES_BIN = '%s'\nRACE_MYSQL_BIN = '%s'\n" "$RACE_POSTGRES_BIN" "$RACE_MYSQL_BIN" > .cargo/config.toml
}

need_rust() {
    has cargo || give_up "Rust is missing. Install 1.94 or later with rustup."
    has cc || install_packages build-essential gcc "" || give_up "A C compiler is missing, which Rust links with."
}

# Installs the program $1 if it is missing. Its packages follow, where they have other names.
need_program() {
    has "$1" || [ -x "/usr/sbin/$1" ] || install_packages "${2:-$1}" "${3:-$1}" "${4:-$1}" || give_up "$1 is missing. Install it."
}

# diesel links with it.
need_libpq() {
    echo 'int main() {}' | cc -x c - -lpq -o /dev/null 2> /dev/null || install_packages libpq-dev libpq-devel libpq ||
        give_up "libpq is missing. Install its development files."
}
