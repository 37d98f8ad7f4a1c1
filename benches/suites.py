"""Crates of small tests as a user would write them, once with `#[race_test]` and once with `#[sqlx::test]`."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / "target" / "suites"

TEST = """
#[{attribute}(migrations = "migrations/{folder}")]
async fn test_{n}(db: sqlx::{pool}) -> sqlx::Result<()> {{
    sqlx::query("INSERT INTO t{table} (name) VALUES ('a')").execute(&db).await?;
    assert_eq!(sqlx::query_scalar::<_, i64>("SELECT count(*) FROM t{table}").fetch_one(&db).await?, 1);
    Ok(())
}}
"""
KINDS = {
    "race": TEST.replace("{attribute}", "race_runtime::race_test"),
    "sqlx": TEST.replace("{attribute}", "sqlx::test"),
    "empty": "#[test]\nfn test_{n}() {{}}\n",
}


def timed(command, folder, **environment):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return (time.perf_counter() - start) * 1000, done.stdout + done.stderr


def crate(name, dependencies):
    folder = HOME / name
    (folder / "tests").mkdir(parents=True, exist_ok=True)
    write(folder / "Cargo.toml", f'[package]\nname = "{name}"\nedition = "2024"\n[workspace]\n[dev-dependencies]\n{dependencies}')
    if not (folder / "Cargo.lock").exists():
        shutil.copy(ROOT / "Cargo.lock", folder)
    return folder


def write(path, text):
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def dependencies(engines, with_race):
    race = f'race-runtime = {{ path = {json.dumps(str(ROOT / "race-runtime"))}, features = {json.dumps(engines)} }}'
    sqlx = f'sqlx = {{ version = "0.9", features = {json.dumps(["runtime-tokio", *engines])} }}'
    return "\n".join([sqlx, 'tokio = { version = "1", features = ["full"] }', race if with_race else ""])


class Suite:
    """One test file. The tests write to five of the tables, in turn."""

    def __init__(self, kind, engine, tables, tests):
        self.folder = crate("suites", dependencies(["postgres", "mysql"], True))
        self.name, self.tests = f"{kind}_{engine}_{tables}_{tests}", tests
        migrations = self.folder / "migrations" / f"{engine}_{tables}"
        migrations.mkdir(parents=True, exist_ok=True)
        serial, pool = ("bigserial", "PgPool") if engine == "postgres" else ("bigint AUTO_INCREMENT", "MySqlPool")
        for file in range(tables // 10):
            table = "CREATE TABLE t{0} (id {1} PRIMARY KEY, name varchar(40), n int); CREATE INDEX t{0}_name ON t{0} (name);\n"
            write(migrations / f"{file + 1}_tables.sql", "".join(table.format(file * 10 + n, serial) for n in range(10)))
        each = (KINDS[kind].format(folder=migrations.name, n=n, pool=pool, table=n % 5) for n in range(tests))
        self.source = self.folder / "tests" / f"{self.name}.rs"
        write(self.source, "".join(each))
        self.build()

    def build(self):
        elapsed, output = timed(["cargo", "test", "--no-run", "--test", self.name, "--message-format=json"], self.folder)
        self.binary = [message["executable"] for message in map(json.loads, re.findall("^{.*", output, re.M)) if message.get("executable")][-1]
        return elapsed

    def rebuild(self):
        self.source.touch()
        return self.build()

    def per_test(self, url):
        """One at a time, in one process. The better of two, so that the warm database exists."""
        return min(timed([self.binary, "--test-threads=1"], self.folder, DATABASE_URL=url)[0] for _ in range(2)) / self.tests

    def per_test_under_nextest(self, url):
        output = timed(["cargo", "nextest", "run", "--test", self.name, "-j1"], self.folder, DATABASE_URL=url)[1]
        return float(re.search(r"Summary \[ *([\d.]+)s", output)[1]) * 1000 / self.tests


def cold_build(with_race):
    folder = crate(f"cold_{int(with_race)}", dependencies(["postgres"], with_race))
    write(folder / "tests" / "empty.rs", "")
    shutil.rmtree(folder / "target", ignore_errors=True)
    timed(["cargo", "fetch"], folder)
    # Cargo builds a path dependency incrementally, which costs more at first, and a published one not.
    return timed(["cargo", "test", "--no-run"], folder, CARGO_INCREMENTAL="0")[0]
