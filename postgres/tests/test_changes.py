"""What makes a filter loading, and what needs a new copy."""

import os
import signal
import socket

import psycopg
import pytest
from harness import PASSWORD, PATIENCE, Process, wait_until

SLOTS = "SELECT count(*) FROM pg_replication_slots"


def test_the_filter_is_ready_only_while_commits_wait_for_it(postgres, server, users):
    with server.follow(*users) as follower:
        follower.wait_for("synchronous_standby_names = 'FIRST 1 (maybed_users)'")
        follower.wait_for("copied 5000 keys")
        for setting in ["", "FIRST 1 (maybed_users, other)"]:
            assert not server.is_ready("users")
            postgres.await_standbys("maybed_users")
            server.wait_until_ready("users")
            postgres.await_standbys(setting)
            wait_until("the filter is loading", lambda: not server.is_ready("users"))
        postgres.await_standbys("maybed_users")
        postgres.run("ALTER SYSTEM SET synchronous_commit = local", "SELECT pg_reload_conf()")
        follower.wait_for("synchronous_commit = on")
        assert server.run("follow", *users, "--verify").returncode == 1


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE users ALTER email TYPE text USING 'new' || id",
        "ALTER TABLE users RENAME email TO old; ALTER TABLE users ADD email text DEFAULT 'new1'",
        "ALTER PUBLICATION maybed_users DROP TABLE users; INSERT INTO users (email) VALUES ('new1')",
        (
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public;"
            "CREATE TABLE users (email text PRIMARY KEY); INSERT INTO users VALUES ('new1')"
        ),
        "DROP PUBLICATION maybed_users; INSERT INTO users (email) VALUES ('new1')",
        "DROP TABLE users; CREATE TABLE users (email text PRIMARY KEY); INSERT INTO users VALUES ('new1')",
    ],
)
def test_rows_that_a_new_definition_brings_are_never_denied(postgres, server, users, statement):
    postgres.await_standbys("maybed_users")
    with server.follow(*users) as follower:
        server.wait_until_ready("users")
        postgres.run(statement)
        assert server.client.filter("users").check("new1")
        follower.wait_for("copied", 2)
        assert server.answers("users", ["new1"]) == [True]


def test_another_tables_definition_needs_no_copy(postgres, server, users):
    postgres.await_standbys("maybed_users")
    with server.follow(*users) as follower:
        server.wait_until_ready("users")
        postgres.run(
            "CREATE TABLE other ()", "ALTER TABLE other ADD a int", "ALTER TABLE users ADD a int"
        )
        postgres.run("INSERT INTO users (email) VALUES ('new')")
        assert server.answers("users", ["new", "old1"]) == [True, True]
        assert follower.log().count("copied") == 1


@pytest.mark.parametrize(
    ("change", "cause", "repair"),
    [
        ("ALTER TABLE users RENAME TO away", "no such table", "ALTER TABLE away RENAME TO users"),
        ("CREATE TABLE kid () INHERITS (users)", "inherit", "DROP TABLE kid"),
    ],
)
def test_commits_go_on_while_the_table_cannot_be_followed(
    postgres, server, users, change, cause, repair
):
    postgres.await_standbys("maybed_users")
    with server.follow(*users) as follower:
        server.wait_until_ready("users")
        postgres.run(change)
        assert not server.is_ready("users")
        follower.wait_for(cause)
        postgres.run(f"{repair}; INSERT INTO users (email) VALUES ('new')")
        assert server.answers("users", ["new"]) == [True]


def test_commits_go_on_while_the_filter_cannot_be_replaced(postgres, server, users):
    postgres.await_standbys("maybed_users")
    with server.follow(*users) as follower:
        server.wait_until_ready("users")
        server.client.filter("users").rebuild("mine")
        postgres.run("TRUNCATE users")
        follower.wait_for("until that is changed")
        postgres.run("INSERT INTO users (email) VALUES ('new')")
        assert server.run("drop", "mine").returncode == 0
        assert server.answers("users", ["new"]) == [True]


def test_a_setting_counts_only_once_it_has_taken_effect(postgres, server, users):
    ((pid,),) = postgres.run("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    with server.follow(*users) as follower:
        follower.wait_for("copied")
        os.kill(pid, signal.SIGSTOP)
        try:
            postgres.await_standbys("maybed_users")
            # Each trial of a commit is a new session.
            sessions = "SELECT sessions FROM pg_stat_database WHERE datname = 'postgres'"
            with postgres.connect() as watcher:
                (before,) = watcher.execute(sessions).fetchone()
                wait_until(
                    "it has tried", lambda: watcher.execute(sessions).fetchone()[0] > before + 4
                )
            assert not server.is_ready("users")
        finally:
            os.kill(pid, signal.SIGCONT)
        server.wait_until_ready("users")


def test_two_standbys_of_one_name_make_the_filter_loading(postgres, server, users, tmp_path):
    def replica(folder):
        (tmp_path / folder).mkdir()
        database = (
            f"host={postgres.folder} port={postgres.port} user=postgres application_name=replica"
        )
        program = postgres.programs / "pg_receivewal"
        return Process([program, "--synchronous", "-D", tmp_path / folder, "-d", database])

    postgres.await_standbys("FIRST 2 (replica, maybed_users)")
    with server.follow(*users) as follower, replica("a"):
        server.wait_until_ready("users")
        with replica("b"):
            follower.wait_for("two standbys are called replica")
            wait_until("the filter is loading", lambda: not server.is_ready("users"))


@pytest.mark.parametrize("loss", ["slot", "timeline", "reset", "drop"])
def test_a_loss_while_the_follower_is_away_needs_a_copy(postgres, server, users, loss):
    with server.follow(*users, "--max-lag", "1s") as follower:
        server.wait_until_ready("users")
        follower.signal(signal.SIGTERM)
        assert follower.process.wait() == 0
        assert not server.is_ready("users")
        postgres.run("INSERT INTO users (email) VALUES ('new')")
        if loss == "slot":
            wait_until("the slot is free", lambda: postgres.run(f"{SLOTS} WHERE active") == [(0,)])
            postgres.run("SELECT pg_drop_replication_slot('maybed_users')")
        elif loss == "timeline":
            postgres.kill()
            (postgres.data / "standby.signal").touch()
            postgres.start()
            postgres.wait_until_up()
            postgres.run("SELECT pg_promote()")
        else:
            assert server.run(loss, "users").returncode == 0
        follower.start()
        follower.wait_for("copied 5001 keys")
        assert server.answers("users", ["new", "old1"]) == [True, True]


def test_a_filter_with_keys_from_elsewhere_is_replaced_only_on_request(postgres, server, users):
    server.client.create("users", kind="cuckoo", in_memory=True, mirror=0.5).add("mine")
    assert "--replace" in server.run("follow", *users).stderr
    assert server.answers("users", ["mine"]) == [True]
    with server.follow(*users, "--max-lag", "1s", "--replace") as follower:
        follower.wait_for("copied")
        assert server.answers("users", ["mine", "old1"]) == [False, True]
        server.client.filter("users").mirror().close()


def test_another_column_takes_the_filter_only_on_request(postgres, server, users):
    other = [*users[:4], "--column", "id", "--max-lag", "1s"]
    with server.follow(*users, "--max-lag", "1s"):
        server.wait_until_ready("users")
        assert "another column" in server.run("follow", *other).stderr
    assert "another column" in server.run("follow", *other).stderr
    with server.follow(*other, "--replace") as follower:
        follower.wait_for("copied")
        assert server.answers("users", ["5000"]) == [True]


def test_the_name_stays_taken_while_the_table_is_refused(postgres, server, users):
    postgres.run("CREATE DATABASE shop")
    shop = postgres.url().removesuffix("postgres") + "shop"
    with psycopg.connect(shop, password=PASSWORD, autocommit=True) as session:
        session.execute("CREATE TABLE users (email text PRIMARY KEY)")
    other = ["users", shop, *users[2:], "--max-lag", "1s"]
    postgres.await_standbys("maybed_users")
    with server.follow(*users) as follower:
        server.wait_until_ready("users")
        postgres.run("ALTER TABLE users RENAME TO away")
        follower.wait_for("until that is changed")
        assert "another column or database" in server.run("follow", *other).stderr

        assert server.run("drop", "users").returncode == 0
        with socket.create_connection(server.reserved.getsockname()) as feed:
            feed.sendall(b"create users tag=7\n")
            assert feed.recv(16) == b"Done\n"
        server.client.filter("users").add("theirs")
        postgres.run("ALTER TABLE away RENAME TO users")
        assert follower.process.wait(PATIENCE) != 0
        assert "commits wait for as long as" in follower.log()
        assert server.answers("users", ["theirs"]) == [True]


@pytest.mark.parametrize("is_retaken", [False, True])
def test_replace_holds_only_for_the_filter_that_was_there(postgres, server, users, is_retaken):
    def take_name(tag):
        with socket.create_connection(server.reserved.getsockname()) as feed:
            feed.sendall(b"create users tag=%d\n" % tag)
            assert feed.recv(16) == b"Done\n"
        server.client.filter("users").add("theirs")

    take_name(7)
    postgres.run("ALTER TABLE users RENAME TO away")
    postgres.await_standbys("maybed_users")
    with server.follow(*users, "--replace") as follower:
        follower.wait_for("until that is changed")
        if is_retaken:
            assert server.run("drop", "users").returncode == 0
            take_name(8)
        postgres.run("ALTER TABLE away RENAME TO users")
        if is_retaken:
            assert follower.process.wait(PATIENCE) != 0
        else:
            server.wait_until_ready("users")
        assert server.answers("users", ["theirs", "old1"]) == [is_retaken, not is_retaken]


def test_new_options_take_effect_on_a_filter_that_is_resumed(server, users):
    for options, copies in [
        ([], 1),
        (["--mirror", "1s", "--hash", "siphash"], 1),
        (["--mirror", "1s"], 0),
    ]:
        with server.follow(*users, "--max-lag", "1s", *options) as follower:
            follower.wait_for("copied", copies)
            follower.wait_for("the filter is ready")
            assert follower.log().count("rebuilding") == (copies if options else 0)
    server.client.filter("users").mirror().close()


def test_a_follower_that_commits_wait_for_outlasts_a_refusal_at_its_start(postgres, server, users):
    postgres.run("ALTER TABLE users DROP CONSTRAINT users_pkey")
    postgres.await_standbys("maybed_users")
    with server.follow(*users) as follower:
        follower.wait_for("no primary key")
        postgres.run("ALTER TABLE users ADD PRIMARY KEY (id)")
        assert server.answers("users", ["old1"]) == [True]


def test_stop_removes_all_that_was_made(postgres, server, users):
    postgres.await_standbys("maybed_users")
    with server.follow(*users):
        server.wait_until_ready("users")
        assert "is running" in server.run("follow", *users[:2], "--stop").stderr
    wait_until(
        "it stops",
        lambda: "commits still wait" in server.run("follow", *users[:2], "--stop").stderr,
    )
    assert "no slot to remove" in server.run("follow", *users[:2], "--stop").stderr
    catalogues = ["pg_publication", "pg_event_trigger", "pg_namespace WHERE nspname LIKE 'maybed%'"]
    for query in [SLOTS, *(f"SELECT count(*) FROM {name}" for name in catalogues)]:
        assert postgres.run(query) == [(0,)]
    assert not server.is_ready("users")
