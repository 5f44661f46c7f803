"""Times `maybed follow`: its copy, its stream, what it adds to a commit, and guarded lookups.

Give it a PostgreSQL server on this machine that nothing else uses, as a superuser, since it sets
synchronous_standby_names. maybed and psql must be on the path. Whatever is compared
takes turns, and a figure is the median of the rounds.
"""

import argparse
import contextlib
import random
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import maybed
import psycopg

NAME = f"benchmark_{uuid.uuid4().hex[:8]}"
EMAIL = "'user' || n || '@example.com'"
PATIENCE = 300
LAGGING = ("--max-lag", "1h")
MIRRORED = ("--mirror", "250ms")


def email(number: int) -> str:
    return f"user{number}@example.com"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("the follower did not get that far")
        time.sleep(0.01)


def run(*command: str) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def take_turns(rounds: int, cases: dict[str, Callable[[], float]]) -> dict[str, float]:
    results = [[case() for case in cases.values()] for _ in range(rounds)]
    return dict(zip(cases, map(median, zip(*results, strict=True)), strict=True))


class Benchmark:
    def __init__(self, settings: argparse.Namespace) -> None:
        self.url: str = settings.url
        self.server: str = settings.maybed
        self.rows: int = settings.rows
        self.rounds: int = settings.rounds
        self.database = psycopg.connect(self.url, autocommit=True)
        self.client = maybed.Client(self.server)
        self.filter = self.client.filter(NAME)

    def sql(self, statement: str, *values: object) -> Any:
        """Gives the first value of the result, if there is one."""
        cursor = self.database.execute(statement.encode(), values or None)
        return row[0] if cursor.description and (row := cursor.fetchone()) else None

    def await_standbys(self, names: str) -> None:
        self.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        self.sql("SELECT pg_reload_conf()")

    @contextlib.contextmanager
    def table(self, rows: int) -> Iterator[None]:
        """An empty one has no index, which is what loads fastest."""
        self.sql(f"CREATE TABLE {NAME} (email text) WITH (autovacuum_enabled = false)")
        try:
            if rows:
                self.sql(f"INSERT INTO {NAME} SELECT {EMAIL} FROM generate_series(1, {rows}) n")
                self.sql(f"ALTER TABLE {NAME} ADD PRIMARY KEY (email)")
                self.sql(f"VACUUM ANALYZE {NAME}")
            else:
                self.sql(f"ALTER TABLE {NAME} REPLICA IDENTITY FULL")
            self.sql("CHECKPOINT")
            yield
        finally:
            self.sql(f"DROP TABLE {NAME}")

    @contextlib.contextmanager
    def following(self, *options: str) -> Iterator[float]:
        """Gives the time from the follower's start until the filter is ready."""
        command = ["maybed", "follow", "--server", self.server, NAME, self.url]
        self.await_standbys("" if "--max-lag" in options else f"maybed_{NAME}")
        column = ["--table", NAME, "--column", "email"]
        follower = subprocess.Popen([*command, *column, *options], stderr=subprocess.DEVNULL)
        try:
            yield seconds(lambda: wait_until(self.is_ready))
            run(*command, *column, "--verify")
        finally:
            self.await_standbys("")
            follower.send_signal(signal.SIGTERM)
            follower.wait()
            active = "SELECT count(*) FROM pg_replication_slots WHERE active"
            wait_until(lambda: not self.sql(active))
            subprocess.run([*command, "--stop"], check=True, capture_output=True)
            self.filter.drop()

    def is_ready(self) -> bool:
        return NAME in self.client.names() and self.filter.info().state == "ready"

    def report_rates(self, cases: dict[str, Callable[[], float]]) -> None:
        times = take_turns(self.rounds, cases)
        first = next(iter(times.values()))
        for label, spent in times.items():
            print(f"{label:32}{self.rows / spent / 1e6:8.2f}M rows/s{first / spent:8.2f}x")

    def copy(self) -> None:
        def follow() -> float:
            with self.following(*LAGGING) as spent:
                return spent

        def to_null() -> float:
            return seconds(lambda: run("psql", self.url, "-c", f"COPY {NAME} TO STDOUT"))

        with self.table(self.rows):
            self.report_rates({"COPY to /dev/null": to_null, "follow, until ready": follow})

    def stream(self) -> None:
        """One transaction. Decoding and following are timed from its commit, when they begin."""

        def load() -> None:
            run("psql", self.url, "-c", rf"\copy {NAME} FROM '{file.name}'")

        def insert() -> float:
            with self.table(0):
                return seconds(load)

        def decode() -> float:
            options = f"'proto_version', '1', 'publication_names', '{NAME}', 'binary', 'true'"
            changes = f"pg_logical_slot_get_binary_changes('{NAME}', NULL, NULL, {options})"
            with self.table(0), contextlib.ExitStack() as stack:
                self.sql(f"CREATE PUBLICATION {NAME} FOR TABLE {NAME}")
                stack.callback(self.sql, f"DROP PUBLICATION {NAME}")
                self.sql(f"SELECT pg_create_logical_replication_slot('{NAME}', 'pgoutput')")
                stack.callback(self.sql, f"SELECT pg_drop_replication_slot('{NAME}')")
                load()
                return seconds(lambda: self.sql(f"SELECT lsn FROM {changes} LIMIT 1"))

        def follow() -> float:
            with self.table(0), self.following(*LAGGING, "--capacity", str(self.rows)):
                load()
                # A few keys are false positives, which add nothing to its size.
                nearly_all = 0.999 * self.rows
                return seconds(lambda: wait_until(lambda: self.filter.info().size >= nearly_all))

        with tempfile.NamedTemporaryFile("w") as file:
            file.writelines(f"{email(number)}\n" for number in range(self.rows))
            file.flush()
            self.report_rates(
                {"COPY from a file": insert, "decoding, with no socket": decode, "follow": follow}
            )

    def commits(self) -> None:
        def insert() -> float:
            statement = f"INSERT INTO {NAME} VALUES (%s)"
            return median(
                seconds(lambda: self.sql(statement, str(uuid.uuid4()))) for _ in range(1000)
            )

        def followed(*options: str) -> float:
            mirror = self.filter.mirror if "--mirror" in options else contextlib.nullcontext
            with self.following(*options), mirror():
                return insert()

        cases: dict[str, Callable[[], float]] = {
            "no follower": insert,
            "--max-lag": lambda: followed(*LAGGING),
            "commits wait": followed,
            "commits wait, with a mirror": lambda: followed(*MIRRORED),
        }
        with self.table(1000):
            for label, spent in take_turns(self.rounds, cases).items():
                print(f"{label:32}{spent * 1e6:8.0f} us a commit")

    def lookups(self) -> None:
        cursor, query = self.database.cursor(), f"SELECT 1 FROM {NAME} WHERE email = %s".encode()
        backend = Path(f"/proc/{self.database.info.backend_pid}/schedstat")

        def find(key: str) -> object:
            return cursor.execute(query, [key], prepare=True).fetchone()

        def guarded(guard: maybed.Guard) -> Callable[[str], object]:
            return lambda key: guard.read(key, lambda: find(key))

        def time_lookups(lookup: Callable[[str], object], misses: int) -> tuple[float, float]:
            """Gives the time of one, and the database's CPU time for it, in microseconds."""
            count = 20_000
            offsets = [self.rows * (number % 100 < misses) for number in range(count)]
            keys = [email(offset + random.randint(1, self.rows)) for offset in offsets]
            found: list[object] = []
            cpu_ns = -int(backend.read_text().split()[0])
            spent = seconds(lambda: found.extend(map(lookup, keys)))
            cpu_ns += int(backend.read_text().split()[0])
            if [row is None for row in found] != [offset > 0 for offset in offsets]:
                raise SystemExit("a lookup gave the wrong result")
            return spent * 1e6 / count, cpu_ns / 1e3 / count

        with self.table(self.rows), self.following(*MIRRORED), self.filter.mirror() as mirror:
            ways = {
                "plain": find,
                "server": guarded(self.filter.guard()),
                "mirror": guarded(mirror.guard()),
            }
            for misses in [50, 90, 99]:
                rounds = [
                    [time_lookups(way, misses) for way in ways.values()] for _ in range(self.rounds)
                ]
                for label, results in zip(ways, zip(*rounds, strict=True), strict=True):
                    spent, cpu = map(median, zip(*results, strict=True))
                    print(
                        f"{misses}% misses, {label:20}{spent:8.1f} us a lookup{cpu:8.1f} us of database CPU"
                    )


def main() -> None:
    parts = ["copy", "stream", "commits", "lookups"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", metavar="postgres://…")
    parser.add_argument("--maybed", required=True, metavar="HOST:PORT")
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    settings = parser.parse_args()
    benchmark = Benchmark(settings)
    if benchmark.sql("SHOW synchronous_standby_names"):
        parser.error("that server has synchronous standbys, so it is in use")
    for part in settings.only or parts:
        getattr(benchmark, part)()


if __name__ == "__main__":
    main()
