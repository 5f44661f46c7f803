"""PostgreSQL, maybed and followers as real processes, each in a folder and on a port of its own."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import maybed
import psycopg

MAYBED = os.environ["MAYBED"]
PATIENCE = 60
PASSWORD = "p@ss/word"
# PostgreSQL refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None


def wait_until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)


def reserve_port():
    """A socket that is bound and never listens keeps its port for a server that restarts."""
    port = socket.socket()
    port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    port.bind(("127.0.0.1", 0))
    return port


class Process:
    """A program whose standard error is kept. It is killed at the end of a `with`."""

    def __init__(self, command, **options):
        self.command, self.options = command, options
        self.output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self.command, stderr=self.output, start_new_session=True, **self.options
        )

    def log(self):
        self.output.seek(0)
        return self.output.read()

    def wait_for(self, text, count=1):
        wait_until(f"{text!r} is logged", lambda: self.log().count(text) >= count)

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def peak_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log())
        self.output.close()


class Postgres(Process):
    """A cluster that trusts its Unix socket, and wants a password over TCP."""

    def __init__(self, *settings):
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self.folder, self.reserved = Path(tempfile.mkdtemp()), reserve_port()
        self.port, self.data = self.reserved.getsockname()[1], self.folder / "data"
        if OWNER:
            shutil.chown(self.folder, OWNER)
        initdb = [self.programs / "initdb", "--no-sync", "-U", "postgres", "-E", "UTF8", self.data]
        initdb += ["--auth-local=trust", "--auth-host=md5", "--no-locale"]
        subprocess.run(initdb, user=OWNER, cwd="/", check=True, stdout=subprocess.DEVNULL)
        with (self.data / "postgresql.conf").open("a") as file:
            print("wal_level = logical", "max_wal_size = 8GB", *settings, sep="\n", file=file)
        command = [self.programs / "postgres", "-D", self.data, "-p", str(self.port)]
        super().__init__([*command, "-h", "127.0.0.1", "-k", self.folder], user=OWNER, cwd="/")
        self.wait_until_up()
        self.run(f"ALTER ROLE postgres PASSWORD '{PASSWORD}'")

    def wait_until_up(self):
        def is_up():
            try:
                self.connect().close()
            except psycopg.OperationalError:
                return False
            return True

        wait_until("PostgreSQL is up", is_up)

    def connect(self, user="postgres"):
        return psycopg.connect(
            host=str(self.folder), port=self.port, user=user, dbname="postgres", autocommit=True
        )

    def run(self, *statements, waits=True):
        """Gives the rows of the last. Unless it `waits`, its commits need no follower."""
        with self.connect() as session:
            session.execute(f"SET synchronous_commit = {'on' if waits else 'local'}")
            for statement in statements:
                cursor = session.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def await_standbys(self, names):
        self.run(
            f"ALTER SYSTEM SET synchronous_standby_names = '{names}'", "SELECT pg_reload_conf()"
        )

    def url(self, user="postgres"):
        return f"postgres://{user}@127.0.0.1:{self.port}/postgres"

    def kill(self):
        """A crash. Its children are in sessions of their own, and would outlive a SIGKILL."""
        self.signal(signal.SIGQUIT)
        self.process.wait()

    def __exit__(self, *_):
        super().__exit__()
        self.reserved.close()
        shutil.rmtree(self.folder)


class Server(Process):
    def __init__(self, folder, *flags, is_group=False):
        self.reserved = reserve_port()
        self.data = folder / "maybed"
        self.address = f"127.0.0.1:{self.reserved.getsockname()[1]}"
        command = [MAYBED, "serve", "--listen", self.address, "--data-dir", self.data, *flags]
        super().__init__(command + ["--peers", self.address] * is_group)
        self.wait_for("listening on")
        self.client = maybed.Client(self.address)
        self.variables = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.variables |= {"MAYBED_SERVER": self.address, "PGPASSWORD": PASSWORD}

    def run(self, *arguments, **variables):
        command, variables = [MAYBED, *arguments], self.variables | variables
        return subprocess.run(
            command, check=False, env=variables, capture_output=True, text=True, timeout=PATIENCE
        )

    def follow(self, *arguments, **variables):
        return Process([MAYBED, "follow", *arguments], env=self.variables | variables)

    def is_ready(self, name):
        try:
            return self.client.filter(name).info().state == "ready"
        except maybed.NoSuchFilterError:
            return False

    def wait_until_ready(self, name):
        wait_until(f"{name} is ready", lambda: self.is_ready(name))

    def answers(self, name, keys):
        """The answers of a filter that is ready, which an absent key's No shows."""
        answers = []

        def is_answered():
            answers[:] = self.client.filter(name).check_many(["absent", *keys, "absent"])
            return not answers[0] and not answers[-1]

        wait_until(f"{name} says No", is_answered)
        return answers[1:-1]

    def __exit__(self, *_):
        self.client.close()
        super().__exit__()
        self.reserved.close()
