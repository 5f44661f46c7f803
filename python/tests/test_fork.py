"""What a parent made, in its children."""

import asyncio
import contextlib
import gc
import os
import threading

import pytest
from harness import PATIENCE, forked, program

import maybed


def exercise(keys, prefix, rounds=200):
    for index in range(rounds):
        key = f"{prefix}:{index}"
        assert [key in keys, keys.add(key), key in keys] == [False, True, True]


def test_a_parent_and_its_descendants_use_one_client_at_once(users):
    def child():
        exercise(users, "child")
        with forked(lambda: exercise(users, "grandchild")):
            exercise(users, "child again")

    with forked(child), forked(lambda: exercise(users, "sibling")):
        exercise(users, "parent")
    assert users.info().size == 1000


def test_a_child_that_closes_or_drops_a_client_leaves_the_parent_connected(server, users):
    clients = [maybed.Client(server.address) for _ in range(2)]

    def child():
        clients[0].close()
        clients.clear()
        gc.collect()

    with forked(child):
        pass
    # A write is never sent twice, so a broken connection would show.
    assert [client.filter(users.name).add("ann") for client in clients] == [True, False]


def test_a_child_does_not_wait_for_the_threads_that_it_lost(users):
    stop, guard = threading.Event(), users.guard(check_timeout=PATIENCE)

    def check_until_stopped():
        while not stop.is_set():
            users.check_many(["a"] * 100)
            guard.may_exist("a")

    def child():
        exercise(users, os.getpid(), rounds=2)
        assert guard.may_exist("absent") is False
        assert guard.counts() == maybed.GuardCounts(skipped=1, passed=0, unguarded=0)

    threads = [threading.Thread(target=check_until_stopped) for _ in range(3)]
    with contextlib.ExitStack() as stack:
        for thread in threads:
            thread.start()
            stack.callback(thread.join)
        stack.callback(stop.set)
        for _ in range(40):
            with forked(child):
                pass


def test_an_async_client_works_in_a_child_and_a_call_from_before_does_not(server, users):
    shared = maybed.AsyncClient(server.address).filter(users.name)
    asyncio.run(shared.add("ann"))
    early = shared.check("ann")

    def child():
        assert asyncio.run(shared.add_many(["ann", "bo"])) == [False, True]
        with pytest.raises(maybed.ClosedError, match="fork"):
            asyncio.run(early)

    with forked(child):
        assert asyncio.run(early) is True
    assert asyncio.run(shared.check("bo")) is True


def test_a_fork_in_a_signal_handler_leaves_the_waiting_call_to_the_parent(own_server):
    source = f"""
        import maybed, os, signal, sys
        users = maybed.Client(sys.argv[1], timeout={PATIENCE}).create("users")
        signal.signal(signal.SIGALRM, lambda *_: os.fork())
        input("ready\\n")
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            print("ann" in users)
        except maybed.ClosedError:
            print("not the child's call")
    """
    with program(source, own_server.address) as process:
        assert process.stdout.readline() == "ready\n"
        with own_server.paused():
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "not the child's call\n"
        assert process.stdout.readline() == "False\n"
