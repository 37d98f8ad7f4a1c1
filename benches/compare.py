"""Prints each benchmark beside its peer, as a Markdown table. Run it through scripts/bench."""

import os
import statistics
import subprocess
import sys
import time

import servers
from suites import ROOT, Suite, cold_build, timed

SPEC = """
session holder
step h1 { BEGIN; } step h2 { SELECT total FROM tally FOR UPDATE; } step h3 { UPDATE tally SET total = 1; } step h4 { COMMIT; }
session task
step t1 { BEGIN; } step t2 { SELECT total FROM tally FOR UPDATE; } step t3 { UPDATE tally SET total = 2; } step t4 { COMMIT; }
"""


def row(work, ours, peer=None, theirs=None):
    print(f"| {work} | {ours:.2f} | " + (f"{peer} | {theirs:.2f} | {theirs / ours:.1f} |" if peer else "| | |"), flush=True)


def figures(command, **environment):
    lines = timed(command, ROOT, **environment)[1].splitlines()
    return {fields[0]: float(fields[1]) for fields in (line.split("\t") for line in lines) if len(fields) > 1}


def measure(group, **environment):
    return figures([ROOT / "target/debug/race-bench", group], **environment)


def per_test(label, url, engine, tables):
    ours, theirs = Suite("race", engine, tables, 200), Suite("sqlx", engine, tables, 20)
    work = f"one small test, {tables} tables, {label}"
    row(work, ours.per_test(url), "`#[sqlx::test]`", theirs.per_test(url))
    row(f"{work}, under nextest", ours.per_test_under_nextest(url), "`#[sqlx::test]`", theirs.per_test_under_nextest(url))


def latency(label, found):
    row(f"from a statement to its block being seen, {label}", found["observed"], "a 10 ms polling loop", found["polled"])
    row(f"a statement through the proxy, {label}", found["proxied"], "a direct connection", found["direct"])


def each_postgres():
    for label, method in [("PostgreSQL", "trust"), ("PostgreSQL with SCRAM", "scram-sha-256")]:
        with servers.postgres(method) as url:
            yield label, url


def tests():
    for label, url in each_postgres():
        for tables in (50, 300):
            per_test(label, url, "postgres", tables)
    with servers.mysql() as url:
        per_test("MySQL", url, "mysql", 50)
    row("a test that does nothing, under nextest", Suite("empty", "postgres", 0, 200).per_test_under_nextest(""))


def latencies():
    for label, url in each_postgres():
        latency(label, measure("latency-postgres", RACE_POSTGRES_URL=url))
    with servers.mysql() as url:
        latency("MySQL", measure("latency-mysql", RACE_MYSQL_URL=url))


def schedule():
    tester = next(servers.POSTGRES_BIN.parent.glob("lib/**/isolationtester"))
    spec = "setup { CREATE TABLE tally AS SELECT 0 AS total; } teardown { DROP TABLE tally; }" + SPEC
    for label, url in each_postgres():
        start = time.perf_counter()
        subprocess.run([tester, url], input=spec + "permutation h1 h2 t1 t2 h3 h4 t3 t4\n" * 100, text=True, check=True, **servers.QUIET)
        theirs = (time.perf_counter() - start) * 10
        row(f"one schedule of 8 statements, {label}", measure("schedule", DATABASE_URL=url)["schedule"], "isolationtester", theirs)


def verdicts():
    folder = os.environ["FRONTRUN_BIN"]
    for label, url in each_postgres():
        theirs = figures([f"{folder}/frontrun", f"{folder}/python", "benches/peers/frontrun_cases.py", url])
        ours = measure("verdicts", DATABASE_URL=url)
        for case in ours:
            row(f"verdict: {case}, {label}", ours[case], case in theirs and "frontrun", theirs.get(case))
        means = statistics.geometric_mean(map(ours.get, theirs)), statistics.geometric_mean(theirs.values())
        row(f"verdict: geometric mean, {label}", means[0], "frontrun", means[1])
        row(f"four actors on one locked row, {label}", measure("four", DATABASE_URL=url)["four actors"])


def each_engine():
    for label, engine, server in [("PostgreSQL", "postgres", servers.postgres("trust")), ("MySQL", "mysql", servers.mysql())]:
        with server as url:
            yield label, engine, url


def explorations(group):
    for label, engine, url in each_engine():
        found = measure(f"{group}-{engine}", DATABASE_URL=url)
        for name, cost in found.items():
            if not name.endswith(": runs"):
                row(f"{name}, {found[f'{name}: runs']:.0f} runs, {label}", cost)


def workloads():
    explorations("workloads")


def pairs():
    explorations("pairs")


def growth():
    for label, engine, url in each_engine():
        for size, cost in measure(f"growth-{engine}", DATABASE_URL=url).items():
            row(f"one test with {size}, {label}", cost)
        for count in (200, 2000):
            row(f"one test of {count} in a binary, {label}", Suite("race", engine, 50, count).per_test(url))


def builds():
    ours, theirs = (Suite(kind, "postgres", 50, 200) for kind in ("race", "sqlx"))
    row("rebuilding a file of 200 tests", min(ours.rebuild(), ours.rebuild()), "`#[sqlx::test]`", min(theirs.rebuild(), theirs.rebuild()))
    row("a cold build", cold_build(True), "sqlx and tokio alone", cold_build(False))


GROUPS = {group.__name__: group for group in (tests, latencies, schedule, verdicts, workloads, pairs, growth, builds)}
if not set(sys.argv[1:]) <= set(GROUPS):
    sys.exit(f"The groups are: {', '.join(GROUPS)}")
print("| work | ms | peer | peer's ms | ratio |\n|---|--:|---|--:|--:|")
for name in sys.argv[1:] or GROUPS:
    GROUPS[name]()
