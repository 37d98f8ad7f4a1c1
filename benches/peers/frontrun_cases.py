"""Times frontrun's verdict on the cases of src/verdicts.rs. Run it under `frontrun python`, with an empty database's URL."""

import contextlib
import statistics
import sys
import time
from pathlib import Path

import frontrun
import psycopg2

READ, WRITE = "SELECT total FROM tally WHERE id = 1", "UPDATE tally SET total = {value} WHERE id = 1"
SKEW = ("SELECT count(*) FROM rota WHERE is_on", "UPDATE rota SET is_on = false WHERE id = {actor} AND {value} > 2")
CASES = {
    "lost update": (2, None, READ, WRITE),
    "FOR UPDATE": (2, None, READ + " FOR UPDATE", WRITE),
    "advisory lock": (2, "SELECT pg_advisory_xact_lock(1)", READ, WRITE),
    "three actors": (3, None, READ + " FOR UPDATE", WRITE),
    "write skew": (2, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", *SKEW),
    "serializable": (2, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", *SKEW),
    "through a view": (2, None, READ, "UPDATE tally_view SET total = {value} WHERE id = 1"),
    "through a trigger": (2, None, READ, "UPDATE orders SET total = {value} WHERE id = {actor}"),
    "through a function": (2, None, READ, "SELECT store({value})"),
}


def cursor():
    connection = psycopg2.connect(sys.argv[1], sslmode="disable")
    connection.autocommit = True
    return connection.cursor()


def explore(admin, actors, first, read, write):
    # Connections last for the whole search, which is frontrun's fastest way. It must see them being opened.
    cursors = []

    def setup():
        admin.execute("UPDATE tally SET total = 0; UPDATE rota SET is_on = true")
        cursors.extend(cursor() for _ in range(actors - len(cursors)))

    def worker(actor):
        def work(_state):
            own = cursors[actor]
            try:
                for sql in filter(None, ["BEGIN", first, read]):
                    own.execute(sql)
                own.execute(write.format(value=own.fetchone()[0] + 1, actor=actor))
                own.execute("COMMIT")
            except psycopg2.errors.SerializationFailure:
                own.execute("ROLLBACK")

        return work

    def holds(_state):
        admin.execute("SELECT bool_or(is_on) FROM rota" if "rota" in read else f"SELECT total = {actors} FROM tally")
        return admin.fetchone()[0]

    start = time.perf_counter()
    workers = [worker(actor) for actor in range(actors)]
    try:
        frontrun.explore(setup=setup, workers=workers, invariant=holds, lock_timeout=2000, reproduce_on_failure=0)
        return time.perf_counter() - start
    finally:
        for own in cursors:
            own.connection.close()


def main():
    admin = cursor()
    admin.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public;" + Path(__file__).with_name("schema.sql").read_text())
    for name, case in CASES.items():
        # Where a function hides a lock from it, frontrun ends in an error and has no verdict to time.
        with contextlib.suppress(psycopg2.errors.LockNotAvailable):
            print(f"{name}\t{statistics.median([explore(admin, *case) for _ in range(6)][1:]) * 1000}", flush=True)


main()
