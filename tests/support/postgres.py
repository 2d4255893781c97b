"""Debian's PostgreSQL on loopback. The fixture `postgres` is an empty database on `postgres_server`."""

import itertools
import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.running import free_port, missing, wait_until
from tests.support.servers import program, serving

USER, PASSWORD = "app", "hunter2-in-the-dsn"


class Server:
    def __init__(self, folder):
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = Path(program("initdb", *versions)).resolve().parent
        self._data = folder / "data"
        self._options = {"cwd": folder}
        self._running = ExitStack()
        self._numbers = itertools.count(1)
        self.port = free_port()
        if os.geteuid() == 0:
            # The server refuses to run as root.
            try:
                owner = pwd.getpwnam("postgres")
            except KeyError:
                missing("there is no postgres user to run the server as")
            os.chown(folder, owner.pw_uid, owner.pw_gid)
            self._options |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        arguments = ["-D", self._data, "-U", USER, "--pwfile=password", "--auth=password", "--locale=C", "-EUTF8", "-N"]
        subprocess.run([self._programs / "initdb", *arguments], check=True, stdout=subprocess.DEVNULL, **self._options)

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "timezone=UTC"]
        command = [self._programs / "postgres", "-D", self._data, "-p", self.port, *(f"-c{s}" for s in settings)]
        process = self._running.enter_context(serving(command, self.port, **self._options))
        # On SIGTERM it would wait for its clients to leave.
        self._running.callback(process.send_signal, signal.SIGQUIT)
        ready = [self._programs / "pg_isready", "-q", "-h127.0.0.1", f"-p{self.port}", f"-U{USER}"]
        wait_until(lambda: subprocess.run(ready).returncode == 0)

    def stop(self):
        """As abruptly as a crash."""
        self._running.close()

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        Postgres(self, "postgres").sql(f"CREATE DATABASE {name}")
        return Postgres(self, name)


@dataclass
class Postgres:
    server: Server
    name: str
    driver = "postgres"

    @property
    def dsn(self):
        return f"postgres://{USER}:{PASSWORD}@127.0.0.1:{self.server.port}/{self.name}?sslmode=disable"

    def sql(self, text, args=None):
        """Run statements, and give the rows as tuples."""
        import psycopg

        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(text, args)
            return cursor.fetchall() if cursor.description else []


@pytest.fixture(scope="session")
def postgres_server():
    # Not under pytest's folder, which the postgres user may not enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Server(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture
def postgres(postgres_server):
    return postgres_server.new_database()
