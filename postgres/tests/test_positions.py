"""A slot that has moved on without the filter, and either side going back without the other."""

import contextlib
import shutil
import signal
import socket
import subprocess
import threading
import time

import maybed
import psycopg
import pytest
from harness import PASSWORD, Server, wait_until

SLOT = "FROM pg_replication_slots WHERE slot_name = 'maybed_users'"
INSERT = "INSERT INTO users (email) VALUES ('new')"
MARK = "SELECT obj_description(oid, 'pg_publication') FROM pg_publication"
ADVANCE = "SELECT pg_replication_slot_advance('maybed_users', pg_current_wal_flush_lsn())"


@pytest.fixture(params=["synchronous", "lagging"])
def arguments(request, postgres, users):
    postgres.await_standbys("maybed_users" if request.param == "synchronous" else "")
    return users if request.param == "synchronous" else [*users, "--max-lag", "1s"]


def wait_for_slot(postgres):
    """Waits until the slot has passed every commit so far. It stops one byte short."""
    ((end,),) = postgres.run("SELECT pg_current_wal_flush_lsn()")
    passed = f"SELECT confirmed_flush_lsn + 1 >= '{end}' {SLOT}"
    wait_until("the slot has moved", lambda: postgres.run(passed) == [(True,)])


def start(server):
    count = server.log().count("listening on")
    server.start()
    server.wait_for("listening on", count + 1)
    server.client.close()
    server.client = maybed.Client(server.address)


def copy_data(server, folder):
    server.signal(signal.SIGSTOP)
    shutil.copytree(server.data, folder)
    server.signal(signal.SIGCONT)


def start_on(server, folder):
    server.kill()
    shutil.rmtree(server.data)
    folder.rename(server.data)
    start(server)
    # The copy brings what was left of its own time of readiness.
    server.run("ready", "users", "--for", "1ms")
    time.sleep(0.01)


def lose_a_key(postgres, server, follower, folder):
    """Starts the server on data that has the last stored position, and lacks the key `new`."""
    server.wait_until_ready("users")
    postgres.run("INSERT INTO users (email) VALUES ('first')")
    wait_for_slot(postgres)
    # The position has just been stored, so the next one is a second away.
    copy_data(server, folder)
    postgres.run(INSERT)
    follower.signal(signal.SIGSTOP)
    start_on(server, folder)
    follower.signal(signal.SIGCONT)


def kill(follower, server):
    follower.kill()
    wait_until("the filter lapses", lambda: not server.is_ready("users"))


def restart(postgres, between):
    postgres.kill()
    between(postgres)
    postgres.start()
    postgres.wait_until_up()


def copy_files(postgres):
    subprocess.run(["cp", "-a", postgres.data, postgres.folder / "old"], check=True)


def copy_running_files(postgres):
    """Leaves the follower its connections. Temporary files may go while they are copied."""
    postgres.run("CHECKPOINT")
    subprocess.run(["cp", "-a", postgres.data, postgres.folder / "old"], check=False)


def put_files_back(postgres):
    shutil.rmtree(postgres.data)
    (postgres.folder / "old").rename(postgres.data)


def write_log(postgres, megabytes):
    message = f"SELECT pg_logical_emit_message(true, 'other', repeat('x', {megabytes << 20}))"
    postgres.run(message, waits=False)


@pytest.mark.parametrize(
    "statements",
    [
        [ADVANCE],
        [
            (
                "SELECT count(*) FROM pg_logical_slot_get_binary_changes('maybed_users', NULL, NULL,"
                " 'proto_version', '1', 'publication_names', 'maybed_users')"
            )
        ],
        [
            "SELECT pg_drop_replication_slot('maybed_users')",
            "SELECT pg_create_logical_replication_slot('maybed_users', 'pgoutput')",
        ],
    ],
    ids=["advanced", "read", "remade"],
)
def test_a_slot_that_another_has_moved_needs_a_copy(postgres, server, arguments, statements):
    with server.follow(*arguments) as follower:
        server.wait_until_ready("users")
        kill(follower, server)
        wait_until("the slot is free", lambda: postgres.run(f"SELECT active {SLOT}") == [(False,)])
        postgres.run(INSERT, *statements, waits=False)
        follower.start()
        assert server.answers("users", ["new", "old1"]) == [True, True]
        assert "the slot has passed" in follower.log()


@pytest.mark.parametrize("is_running", [False, True])
def test_an_old_data_directory_needs_a_copy(postgres, server, arguments, tmp_path, is_running):
    with server.follow(*arguments) as follower:
        server.wait_until_ready("users")
        copy_data(server, tmp_path / "old")
        postgres.run(INSERT)
        wait_for_slot(postgres)
        # Stopped, it has no call under way that the restart could fail.
        follower.signal(signal.SIGSTOP if is_running else signal.SIGKILL)
        start_on(server, tmp_path / "old")
        follower.signal(signal.SIGCONT) if is_running else follower.start()
        assert server.answers("users", ["new", "old1"]) == [True, True]
        follower.wait_for("copied", 2)


def test_keys_that_a_server_loses_between_two_positions_come_again(
    postgres, server, users, tmp_path
):
    postgres.await_standbys("maybed_users")
    with server.follow(*users) as follower:
        lose_a_key(postgres, server, follower, tmp_path / "old")
        assert server.answers("users", ["new", "old1"]) == [True, True]


def test_keys_that_a_group_loses_behind_another_come_again(postgres, users, tmp_path):
    postgres.await_standbys("maybed_users")
    # Over a Unix socket, the follower opens no connection to the filter's own group.
    path = tmp_path / "socket"
    with (
        Server(tmp_path / "owner", is_group=True) as owner,
        Server(tmp_path, "--join", owner.address, "--unix-socket", path, is_group=True) as other,
    ):
        wait_until("it has joined", lambda: other.address in owner.run("shards").stdout)
        with other.follow(*users, MAYBED_SERVER=f"unix:{path}") as follower:
            lose_a_key(postgres, owner, follower, tmp_path / "old")
            assert owner.answers("users", ["new", "old1"]) == [True, True]


def test_a_first_start_waits_for_a_group_that_has_no_leader(postgres, users, tmp_path):
    path = tmp_path / "socket"
    with (
        Server(tmp_path / "owner", is_group=True) as owner,
        Server(tmp_path, "--join", owner.address, "--unix-socket", path, is_group=True) as other,
    ):
        wait_until("it has joined", lambda: other.address in owner.run("shards").stdout)
        owner.kill()
        with other.follow(*users, "--max-lag", "1s", MAYBED_SERVER=f"unix:{path}") as follower:
            follower.wait_for("until following resumes")
            start(owner)
            owner.wait_until_ready("users")
            assert owner.answers("users", ["old1"]) == [True]


@pytest.mark.parametrize("new_megabytes", [0, 2], ids=["shorter", "longer"])
def test_rows_that_a_rebuild_left_out_come_back_with_the_database(
    postgres, server, arguments, new_megabytes
):
    with server.follow(*arguments) as follower:
        server.wait_until_ready("users")
        restart(postgres, copy_files)
        follower.wait_for("resumed")
        postgres.run("DELETE FROM users WHERE email = 'old1'")
        # Recovery writes some log too, which must not make up for what is lost.
        write_log(postgres, 1)
        kill(follower, server)
        follower.command += ["--capacity", "1000000"]
        follower.start()
        follower.wait_for("copied", 2)
        assert server.answers("users", ["old1"]) == [False]

        # A crash loses nothing, and so costs no copy.
        resumptions = follower.log().count("resumed")
        restart(postgres, lambda _: None)
        follower.wait_for("resumed", resumptions + 1)
        wait_for_slot(postgres)
        assert follower.log().count("copied") == 2

        kill(follower, server)
        restart(postgres, put_files_back)
        write_log(postgres, new_megabytes)
        follower.start()
        assert server.answers("users", ["old1"]) == [True]


@pytest.mark.parametrize("is_advanced", [False, True])
def test_rows_that_reuse_the_positions_of_lost_ones_are_not_skipped(
    postgres, server, arguments, is_advanced
):
    with server.follow(*arguments) as follower:
        server.wait_until_ready("users")
        copy_running_files(postgres)
        write_log(postgres, 1)
        wait_for_slot(postgres)
        kill(follower, server)
        restart(postgres, put_files_back)
        postgres.run(INSERT, *[ADVANCE] * is_advanced, waits=False)
        write_log(postgres, 2)
        follower.start()
        assert server.answers("users", ["new", "old1"]) == [True, True]
        assert ("the slot has passed" in follower.log()) == is_advanced


def test_a_filter_from_another_history_of_the_database_needs_a_copy(
    postgres, server, arguments, tmp_path
):
    with server.follow(*arguments) as follower:
        server.wait_until_ready("users")
        copy_running_files(postgres)
        copy_data(server, tmp_path / "before")
        write_log(postgres, 4)
        wait_for_slot(postgres)
        kill(follower, server)
        copy_data(server, tmp_path / "ahead")

        # Both go back together, and the slot then passes a row that the other history lacks.
        restart(postgres, put_files_back)
        start_on(server, tmp_path / "before")
        follower.start()
        postgres.run(INSERT, waits=False)
        wait_for_slot(postgres)
        kill(follower, server)

        write_log(postgres, 5)
        start_on(server, tmp_path / "ahead")
        follower.start()
        assert server.answers("users", ["new", "old1"]) == [True, True]


class SlowNetwork:
    """Passes connections on to a port, and holds up what has the `word` until it `is_open`."""

    def __init__(self, port, word=b"COMMENT ON"):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.far_port, self.word = self.listener.getsockname()[1], port, word
        self.has_held, self.is_open = threading.Event(), threading.Event()
        # The far side's client ports, on which it hears nothing more and is not heard.
        self.cut_ports = set()
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def reroute(self, arguments):
        return [word.replace(f":{self.far_port}/", f":{self.port}/") for word in arguments]

    def accept(self, port):
        while True:
            ends = [self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
            for direction in [ends, ends[::-1]]:
                route = [*direction, ends[1].getsockname()[1]]
                threading.Thread(target=self.pass_on, args=route, daemon=True).start()

    def pass_on(self, source, sink, client_port):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.word and self.word in data:
                    self.has_held.set()
                    self.is_open.wait()
                if client_port not in self.cut_ports:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            if client_port not in self.cut_ports:
                sink.shutdown(socket.SHUT_WR)


def test_a_late_mark_of_an_earlier_follower_does_not_replace_its_successors(
    postgres, server, arguments
):
    network = SlowNetwork(postgres.port)
    with server.follow(*arguments) as follower:
        server.wait_until_ready("users")
        kill(follower, server)
        with server.follow(*network.reroute(arguments)):
            wait_until("its mark is on the way", network.has_held.is_set)
        follower.start()
        postgres.run(INSERT, waits=False)
        wait_for_slot(postgres)
        mark = postgres.run(MARK)
        network.is_open.set()
        postgres.wait_for("division by zero")
        assert postgres.run(MARK) == mark


def fill(server, arguments):
    """Leaves a filter for the next follower to resume."""
    with server.follow(*arguments) as follower:
        server.wait_until_ready("users")
        kill(follower, server)


def test_a_follower_that_has_lost_its_lock_writes_no_mark_and_stands_by(
    postgres, server, arguments
):
    holder = (
        "SELECT pid, client_port, classid::bigint << 32 | objid::bigint"
        " FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory'"
    )
    fill(server, arguments)
    network, mark = SlowNetwork(postgres.port), postgres.run(MARK)
    with server.follow(*network.reroute(arguments)) as follower, postgres.connect() as successor:
        wait_until("its mark is on the way", network.has_held.is_set)
        server.wait_until_ready("users")
        # The follower is not told that this connection ends, so only its mark can show the loss.
        ((pid, port, key),) = postgres.run(holder)
        network.cut_ports.add(port)
        successor.execute("SELECT pg_terminate_backend(%s), pg_advisory_lock(%s)", [pid, key])
        network.is_open.set()
        follower.wait_for("lost its lock")
        assert "lost its lock; the filter answers Yes" in follower.log()
        postgres.run(INSERT, waits=False)
        assert server.client.filter("users").check("new")
        follower.wait_for("stands by")
        assert postgres.run(MARK) == mark

        successor.execute("SELECT pg_advisory_unlock_all()")
        assert server.answers("users", ["new", "old1"]) == [True, True]
        wait_for_slot(postgres)
        assert "copied" not in follower.log()


def test_a_mark_with_no_answer_is_written_again_and_cannot_come_late(postgres, server, users):
    postgres.await_standbys("maybed_users")
    fill(server, users)
    network = SlowNetwork(postgres.port)
    with server.follow(*network.reroute(users)) as follower:
        wait_until("its mark is on the way", network.has_held.is_set)
        network.word = None
        writer = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'SET lock_timeout%'"
        ((pid,),) = postgres.run(writer)
        follower.wait_for("it has stopped answering; trying again")
        postgres.run(INSERT)
        assert server.answers("users", ["new", "old1"]) == [True, True]
        wait_for_slot(postgres)
        assert follower.log().count("resumed") == 1

        mark = postgres.run(MARK)
        network.is_open.set()
        late = f"SELECT pid FROM pg_stat_activity WHERE pid = {pid}"
        wait_until("the first mark has arrived", lambda: postgres.run(late) == [])
        assert postgres.run(MARK) == mark


def test_a_mark_that_is_never_committed_does_not_block_a_successor(postgres, server, users):
    arguments = [*users, "--max-lag", "1s"]
    fill(server, arguments)
    network = SlowNetwork(postgres.port, b"COMMIT")
    with server.follow(*network.reroute(arguments)):
        wait_until("its commit is on the way", network.has_held.is_set)
    with server.follow(*arguments) as follower:
        postgres.run(INSERT)
        wait_for_slot(postgres)
        assert server.answers("users", ["new", "old1"]) == [True, True]
        assert "copied" not in follower.log()


def test_a_resumed_filter_stays_ready_while_the_mark_cannot_be_written(postgres, server, arguments):
    with server.follow(*arguments) as follower, postgres.connect() as session:
        server.wait_until_ready("users")
        kill(follower, server)
        session.execute("BEGIN; COMMENT ON PUBLICATION maybed_users IS 'locked'")
        follower.start()
        follower.wait_for("the slot cannot move")
        assert "lock timeout" in follower.log()
        postgres.run(INSERT)
        wait_until("the row has its Yes", lambda: server.answers("users", ["new"]) == [True])
        session.execute("ROLLBACK")
        wait_for_slot(postgres)
        assert follower.log().count("copied") == 1


def test_an_older_export_in_the_filters_place_needs_a_copy(postgres, server, arguments, tmp_path):
    with server.follow(*arguments) as follower:
        server.wait_until_ready("users")
        file = tmp_path / "users.maybed"
        wait_until("it is exported", lambda: server.run("export", "users", file).returncode == 0)
        postgres.run(INSERT)
        wait_for_slot(postgres)
        assert server.run("import", "users", file, "--replace", "--no-writers").returncode == 0
        follower.wait_for("copied", 2)
        assert server.answers("users", ["new", "old1"]) == [True, True]


def test_writes_to_other_tables_cost_few_records_and_no_copy_after_a_crash(
    postgres, server, arguments
):
    def logged_bytes():
        return sum(len(path.read_bytes().rstrip(b"\0")) for path in server.data.glob("log/*[0-9]*"))

    postgres.run("CREATE TABLE other (a int)", waits=False)
    with server.follow(*arguments) as follower:
        for process in [follower, server]:
            server.wait_until_ready("users")
            before, began = logged_bytes(), time.monotonic()
            postgres.run(*["INSERT INTO other VALUES (1)"] * 1000)
            wait_for_slot(postgres)
            assert 0 < logged_bytes() - before < 1000 * (time.monotonic() - began + 1)
            postgres.run("INSERT INTO other VALUES (1)")
            resumptions = follower.log().count("resumed")
            process.kill()
            start(server) if process is server else follower.start()
            follower.wait_for("resumed", resumptions + 1)
        assert server.answers("users", ["old1"]) == [True]
        assert follower.log().count("copied") == 1


def test_a_lagging_follower_is_a_standby_only_once_it_is_listed(postgres, server, users):
    standbys = "SELECT application_name FROM pg_stat_replication WHERE flush_lsn IS NOT NULL"
    with server.follow(*users, "--max-lag", "1s") as follower:
        server.wait_until_ready("users")
        postgres.run(INSERT)
        wait_for_slot(postgres)
        wait_until("there is no standby", lambda: postgres.run(standbys) == [])
        postgres.await_standbys("maybed_users")
        follower.wait_for("commits wait for this follower")
        postgres.run(INSERT)
        wait_until("it is the standby", lambda: postgres.run(standbys) == [("maybed_users",)])


def test_a_copy_that_could_not_write_its_mark_reads_no_row(postgres, server, users):
    postgres.await_standbys("")
    postgres.run(
        "CREATE FUNCTION forbid() RETURNS event_trigger LANGUAGE plpgsql"
        " AS $$ BEGIN RAISE 'no comment'; END $$",
        "CREATE EVENT TRIGGER forbid ON ddl_command_start WHEN TAG IN ('COMMENT')"
        " EXECUTE FUNCTION forbid()",
    )
    try:
        with (
            server.follow(*users, "--max-lag", "1s") as follower,
            psycopg.connect(postgres.url(), password=PASSWORD) as session,
        ):
            follower.wait_for("no comment")
            # A copy would wait for this transaction before it read.
            session.execute(INSERT)
            follower.wait_for("no comment", follower.log().count("no comment") + 2)
            session.rollback()
    finally:
        postgres.run("DROP FUNCTION forbid CASCADE")
