"""Mirrors: in process, in children, and at the end."""

import asyncio
import contextlib
import http.client
import os
import socket
import subprocess
import sys
import threading

import pytest
from harness import PATIENCE, Server, forked, program, wait_until

import maybed


@pytest.fixture
def mirror(client, name):
    with client.create(name, capacity=5000, prob=1e-9, sync="os", mirror=1).mirror() as mirror:
        yield mirror


def from_copy(mirror, key):
    """The answer of the copy itself, once it has a lease."""
    return wait_until(lambda: {mirror.try_check(key)} - {None}).pop()


def answered_in_process(mirror, check):
    """Repeats a check until the copy has answered it."""

    def attempt():
        before = mirror.status().checks
        answer = check()
        return [answer] if mirror.status().checks > before else None

    return wait_until(attempt)[0]


def mirror_count(filter):
    return int(filter.info().details["mirrors"])


def test_the_copy_answers_and_has_every_acknowledged_key(server, mirror):
    other = maybed.Client(server.address).filter(mirror.filter.name)
    for index in range(200):
        key = str(index)
        assert [key in mirror, other.add(key), key in mirror] == [False, True, True]
    assert [mirror.add("ann"), *mirror.add_many([b"bo"])] == [True, True]
    guard = mirror.guard(check_timeout=PATIENCE)
    for check, expected in [
        (lambda: "ann" in mirror, True),
        (lambda: mirror.check("cy"), False),
        (lambda: mirror.may_contain("cy"), False),
        (lambda: mirror.check_many(iter(["bo", b"cy"])), [True, False]),
        (lambda: guard.read("ann", lambda: "row"), "row"),
        (lambda: guard.read("cy", lambda: pytest.fail("looked up")), None),
    ]:
        assert answered_in_process(mirror, check) == expected


def test_without_a_lease_nothing_is_denied(own_server):
    client = maybed.Client(own_server.address, fail_fast=True)
    mirror = client.create("users", mirror=0.25).mirror()
    own_server.kill()
    wait_until(lambda: not mirror.status().has_lease)
    assert [mirror.try_check("ann"), mirror.may_contain("ann")] == [None, True]
    assert mirror.guard().may_exist("ann")
    for call in [mirror.__contains__, mirror.check, lambda key: mirror.check_many([key])]:
        with pytest.raises(maybed.UnavailableError):
            call("ann")
    own_server.start()
    assert from_copy(mirror, "ann") is False


def test_a_filter_must_allow_mirrors_and_fit(users):
    with pytest.raises(maybed.Error, match="mirror"):
        users.mirror()
    users.set_lease(0.5)
    with pytest.raises(maybed.Error, match="limit"):
        users.mirror(max_bytes=1000)
    mirror = users.mirror()
    users.set_lease(None)
    users.add("ann")
    assert mirror.check_many(["ann", "bo"]) == [True, False]


@pytest.mark.parametrize("closed", ["mirror", "client"])
def test_closing_hands_back_the_lease(server, client, mirror, closed):
    other = maybed.Client(server.address).filter(mirror.filter.name)
    assert mirror_count(other) == 1
    {"mirror": mirror, "client": client}[closed].close()
    assert mirror_count(other) == 0
    for call in [mirror.__contains__, mirror.check, mirror.may_contain, mirror.add]:
        with pytest.raises(maybed.ClosedError):
            call("ann")


def test_a_program_that_just_ends_hands_back_its_lease(server, client, name):
    users = client.create(name, mirror=1)
    source = "import maybed, sys; mirror = maybed.Client(sys.argv[1]).filter(sys.argv[2]).mirror()"

    def attempt():
        # It waits only briefly, which a busy machine may outlast.
        before = mirror_count(users)
        with program(source, server.address, name) as process:
            assert (process.communicate(timeout=PATIENCE), process.returncode) == (("", ""), 0)
        return mirror_count(users) == before

    assert any(attempt() for _ in range(10))


def test_a_coroutine_looks_when_it_is_awaited(server, name):
    async def main():
        users = await maybed.AsyncClient(server.address).create(name, prob=1e-9, mirror=1)
        async with await users.mirror() as mirror:
            guard = mirror.guard(check_timeout=PATIENCE)
            early = [mirror.check("ann"), mirror.check_many(["ann", "bo"]), guard.may_exist("ann")]
            assert await mirror.add("ann") is True
            assert await asyncio.gather(*early) == [True, [True, False], True]
            assert from_copy(mirror, "bo") is False
        with pytest.raises(maybed.ClosedError):
            await mirror.check("ann")
        wait_until(lambda: mirror_count(maybed.Client(server.address).filter(name)) == 0)

    asyncio.run(main())


def test_a_child_never_answers_from_its_parents_copy_and_gets_its_own(mirror):
    guard = mirror.guard(check_timeout=PATIENCE)
    assert [from_copy(mirror, "late"), guard.may_exist("late")] == [False, False]
    added, told = os.pipe()

    def child():
        # The inherited lease still holds, and the inherited copy lacks the key.
        os.read(added, 1)
        assert ["late" in mirror, guard.may_exist("late")] == [True, True]
        assert [from_copy(mirror, "late"), from_copy(mirror, "absent")] == [True, False]
        assert answered_in_process(mirror, lambda: guard.may_exist("absent")) is False
        mirror.close()

    with forked(child):
        mirror.add("late")
        os.write(told, b".")
    assert (from_copy(mirror, "absent"), mirror.status().snapshots) == (False, 1)


def test_a_child_keeps_trying_for_a_copy(tmp_path):
    with Server(tmp_path, "--max-mirrors", "1") as server:
        mirror = maybed.Client(server.address).create("users", mirror=1).mirror()
        refused, told = os.pipe()

        def child():
            wait_until(lambda: mirror.status().error)
            assert "ann" not in mirror
            os.write(told, b".")
            assert from_copy(mirror, "ann") is False

        with forked(child):
            os.close(told)
            os.read(refused, 1)
            mirror.close()


def test_children_are_forked_amid_checks_and_updates(mirror):
    stop = threading.Event()

    def add_until_stopped():
        while not stop.is_set():
            keys = [os.urandom(8) for _ in range(20)]
            mirror.add_many(keys)
            assert all(mirror.check_many(keys))

    def child():
        key = str(os.getpid())
        assert [from_copy(mirror, key), mirror.add(key), key in mirror] == [False, True, True]
        mirror.close()

    with contextlib.ExitStack() as stack:
        thread = threading.Thread(target=add_until_stopped)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        for _ in range(8):
            with forked(child):
                pass


APPLICATION = """
import maybed, os
mirror = maybed.Client({address!r}).filter({name!r}).mirror()

def application(request, start):
    start("200 OK", [])
    return [f"{{request['QUERY_STRING'] in mirror}} {{os.getpid()}} {{mirror.status().checks}}".encode()]
"""


def test_the_workers_of_gunicorn_use_a_preloaded_mirror(server, client, name, tmp_path):
    users = client.create(name, prob=1e-9, sync="os", mirror=1)
    (tmp_path / "site_.py").write_text(APPLICATION.format(address=server.address, name=name))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags = ["--preload", "--workers=2", f"--bind=fd://{listener.fileno()}"]
        command = [sys.executable, "-m", "gunicorn", *flags, "--no-control-socket", "site_"]

        def ask(key):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=PATIENCE)
            with contextlib.closing(connection):
                connection.request("GET", f"/?{key}")
                return connection.getresponse().read().decode().split()

        mirrored_workers = set()

        def both_have_copies():
            key = os.urandom(8).hex()
            assert ask(key)[0] == "False"
            users.add(key)
            answer, worker, checks = ask(key)
            assert answer == "True"
            if int(checks):
                mirrored_workers.add(worker)
            return len(mirrored_workers) == 2

        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as gunicorn:
            try:
                wait_until(both_have_copies)
            finally:
                gunicorn.terminate()
        assert gunicorn.returncode == 0
