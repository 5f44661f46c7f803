"""Writers that know nothing of maybed, and a reader that checks each row once it is visible."""

import itertools
import signal
import threading
import time

import maybed
import psycopg
import pytest
from harness import wait_until


class Traffic:
    """With a `lag`, the reader checks each row that long after it has seen it."""

    def __init__(self, postgres, server, lag=0.0):
        self.postgres, self.server, self.lag = postgres, server, lag
        self.denied, self.checked, self.is_over = [], 0, False
        self.numbers, self.mirror = itertools.count(), None
        work = [self.write, self.write, self.write, self.read]
        self.threads = [threading.Thread(target=self.repeat, args=[step]) for step in work]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.is_over = True
        self.postgres.await_standbys("")
        for thread in self.threads:
            thread.join()

    def repeat(self, step):
        while not self.is_over:
            try:
                with self.postgres.connect() as session:
                    while not self.is_over:
                        step(session)
            except (psycopg.OperationalError, maybed.Error):
                time.sleep(0.01)

    def write(self, session):
        number = next(self.numbers)
        key = f"{'brief' if number % 2 else 'new'}{number}"
        row = session.execute("INSERT INTO users (email) VALUES (%s) RETURNING id", [key])
        if number % 2:
            session.execute(
                "UPDATE users SET email = %s WHERE id = %s", [f"set{number}", *row.fetchone()]
            )

    def read(self, session):
        # A key that is replaced before its check may rightly get No.
        newest = "SELECT email FROM users WHERE email !~ '^brief' ORDER BY id DESC LIMIT 6"
        keys = [key for (key,) in session.execute(newest)]
        time.sleep(self.lag)
        users = self.server.client.filter("users")
        self.mirror = self.mirror or users.mirror()
        for asked in [self.mirror, users]:
            *answers, says_yes_to_all = asked.check_many([*keys, "absent"])
            self.denied += [key for key, is_yes in zip(keys, answers, strict=True) if not is_yes]
            self.checked += not says_yes_to_all

    def go_on(self):
        """Waits until the filter is ready, and has been asked about new rows."""
        checked, written = self.checked + (4 if self.lag else 200), next(self.numbers) + 100
        wait_until(
            "rows are checked", lambda: self.checked > checked and next(self.numbers) > written
        )


@pytest.mark.parametrize("lag", [0.0, 0.4])
def test_no_row_is_denied_through_a_copy_kills_and_a_rebuild(postgres, server, users, lag):
    arguments = [*users, "--mirror", "250ms", *(["--max-lag", "400ms"] if lag else [])]
    postgres.run("INSERT INTO users (email) SELECT 'bulk' || n FROM generate_series(1, 100000) n")
    postgres.await_standbys("" if lag else "maybed_users")
    with server.follow(*arguments) as follower, Traffic(postgres, server, lag) as traffic:
        traffic.go_on()
        for process in [follower, server, postgres, follower]:
            process.kill()
            if process is follower:
                wait_until("the filter lapses", lambda: not server.is_ready("users"))
            process.start()
            traffic.go_on()
        assert follower.log().count("copied") == 1

        postgres.run("DELETE FROM users WHERE email LIKE 'bulk%'", "ANALYZE users")
        wait_until(
            "the keys of deleted rows are gone",
            lambda: server.answers("users", ["bulk1"]) == [False],
        )
        traffic.go_on()
        verify = ["follow", *arguments, "--verify"]
        # A slow machine can leave the filter behind for a moment.
        attempts = (server.run(*verify) for _ in range(20))
        assert next(run for run in attempts if "is loading" not in run.stderr).returncode == 0
        assert traffic.denied == []


def test_the_reader_notices_when_commits_do_not_wait(postgres, server, users):
    with server.follow(*users, "--mirror", "250ms", "--max-lag", "1h") as follower:
        server.wait_until_ready("users")
        follower.signal(signal.SIGSTOP)
        with Traffic(postgres, server) as traffic:
            wait_until("a row is denied", lambda: traffic.denied)
        verified = server.run("follow", *users, "--verify")
        assert verified.returncode == 1
        assert "says No to" in verified.stderr


def test_a_second_follower_takes_over_from_one_that_stalls(postgres, server, users):
    postgres.await_standbys("maybed_users")
    with server.follow(*users, "--mirror", "250ms") as first, Traffic(postgres, server) as traffic:
        traffic.go_on()
        with server.follow(*users) as second:
            second.wait_for("stands by")
            first.signal(signal.SIGSTOP)
            second.wait_for("resumed following")
            traffic.go_on()
            first.signal(signal.SIGCONT)
            first.wait_for("stands by")
            traffic.go_on()
        traffic.go_on()
        assert first.log().count("copied") == 1
        assert traffic.denied == []


def test_the_bound_holds_on_an_idle_database_with_an_open_transaction(postgres, server, users):
    with server.follow(*users, "--max-lag", "1s") as follower, postgres.connect() as other:
        server.wait_until_ready("users")
        with other.transaction():
            other.execute("INSERT INTO users (email) VALUES ('open')")
            for _ in range(6):
                time.sleep(0.25)
                server.wait_until_ready("users")
            follower.signal(signal.SIGSTOP)
        time.sleep(1)
        assert server.client.filter("users").check("open")
