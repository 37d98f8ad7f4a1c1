"""The servers that the benchmarks run on: on loopback TCP, with their data in memory where there is room."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

POSTGRES_BIN, MYSQL_BIN = Path(os.environ["RACE_POSTGRES_BIN"]), Path(os.environ["RACE_MYSQL_BIN"])
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(init, serve, is_ready, user=None):
    """Runs a server in a new folder. `init` and `serve` give its two commands."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
        if user:
            shutil.chown(folder, user)
        subprocess.run(init(folder), check=True, user=user, cwd="/", **QUIET)
        server = subprocess.Popen(serve(folder), user=user, cwd="/", **QUIET)
        try:
            while subprocess.run(is_ready, **QUIET).returncode:
                assert server.poll() is None, "the server did not start"
                time.sleep(0.1)
            yield
        finally:
            server.terminate()
            server.wait()


@contextlib.contextmanager
def postgres(method):
    """Gives the URL of a PostgreSQL that logs users in by `method`."""
    port = free_port()
    url = f"postgres://postgres:secret@127.0.0.1:{port}/postgres"
    settings = ["fsync=off", "synchronous_commit=off", "full_page_writes=off", "autovacuum=off", f"port={port}"]

    def init(folder):
        Path(folder, "password").write_text("secret")
        return [POSTGRES_BIN / "initdb", "-N", "-Upostgres", "-EUTF8", "-A", method, f"--pwfile={folder}/password", f"{folder}/data"]

    def serve(folder):
        return [POSTGRES_BIN / "postgres", "-D", f"{folder}/data", "-k", folder, *(f"-c{setting}" for setting in settings)]

    with running(init, serve, [POSTGRES_BIN / "psql", url, "-cSELECT"], "nobody" if os.geteuid() == 0 else None):
        yield url


@contextlib.contextmanager
def mysql():
    port = free_port()

    def command(folder, *more):
        tuning = ["--skip-log-bin", "--innodb-doublewrite=0", "--innodb-flush-log-at-trx-commit=0", "--innodb-use-native-aio=0"]
        return [MYSQL_BIN / "mysqld", "--no-defaults", "--user=root", f"--datadir={folder}/data", *tuning, *more]

    def serve(folder):
        return command(folder, f"--socket={folder}/socket", "--bind-address=127.0.0.1", f"--port={port}", "--mysqlx=0")

    is_ready = [MYSQL_BIN / "mysql", "--no-defaults", "-uroot", "-h127.0.0.1", f"-P{port}", "-eCREATE DATABASE app"]
    with running(lambda folder: command(folder, "--initialize-insecure"), serve, is_ready):
        yield f"mysql://root@127.0.0.1:{port}/app"
