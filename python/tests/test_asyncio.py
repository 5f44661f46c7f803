"""The calls as coroutines."""

import asyncio
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, refusing_address

import maybed


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


def test_each_call_is_a_coroutine(server, name):
    async def main():
        async with maybed.AsyncClient(server.address) as client:
            users = await client.create(name, prob=1e-9)
            assert isinstance(users, maybed.AsyncFilter)
            assert await asyncio.create_task(users.add("ann")) is True
            assert await users.add_many(["ann", b"bo"]) == [False, True]
            assert await users.check_many(["bo", "cy"]) == [True, False]
            assert (await users.info()).size == 2
            assert await users.drop() is None
            with pytest.raises(maybed.NoSuchFilterError):
                await users.check("ann")
        with pytest.raises(maybed.ClosedError):
            await users.check("ann")

    run(main())


def test_in_is_refused_since_it_cannot_be_awaited(server):
    with pytest.raises(TypeError):
        _ = "ann" in maybed.AsyncClient(server.address).filter("users")


def test_a_forgotten_await_sends_nothing_and_is_warned_of(server, users):
    forgetful = maybed.AsyncClient(server.address).filter(users.name)
    with pytest.warns(RuntimeWarning, match="never awaited"):
        forgetful.add("ann")
    assert run(forgetful.check("ann")) is False


def test_entering_waits_for_the_connection_unless_it_is_lazy():
    async def enter(address, lazy):
        async with maybed.AsyncClient(address, lazy=lazy):
            return "entered"

    with refusing_address() as address:
        assert run(enter(address, lazy=True)) == "entered"
        with pytest.raises(maybed.UnavailableError):
            run(enter(address, lazy=False))


def test_many_tasks_on_several_loops_get_their_own_answers(server, users):
    keys = [str(key) for key in range(2000)]
    users.add_many(keys[::2])
    shared = maybed.AsyncClient(server.address).filter(users.name)

    async def main():
        return await asyncio.gather(*map(shared.check, keys))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: run(main()), range(6))) == [[True, False] * 1000] * 6


def test_a_closed_loop_leaves_nothing_behind(server):
    client = maybed.AsyncClient(server.address)
    run(client.ping())
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        run(client.ping())
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_the_loop_runs_while_a_call_waits_and_may_cancel_it(own_server):
    async def main():
        users = await maybed.AsyncClient(own_server.address).create("users", prob=1e-9)
        await users.add("bo")
        with own_server.paused(), pytest.raises(asyncio.TimeoutError) as raised:
            await asyncio.wait_for(users.check("ann"), 0.1)
        assert not isinstance(raised.value, maybed.Error)
        assert await users.check("bo") is True

    run(main())


def test_a_write_that_is_cancelled_before_it_is_sent_is_never_sent(own_server):
    async def main():
        maybed.Client(own_server.address).create("users", prob=1e-9)
        own_server.kill()
        users = maybed.AsyncClient(own_server.address).filter("users")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(users.add("ann"), 0.05)
        own_server.start()
        assert await users.add("ann") is True

    run(main())


def test_the_guard_awaits_lookups_and_commits(server, users):
    async def fail():
        pytest.fail("it was called")

    async def main():
        client = await maybed.AsyncClient(server.address).__aenter__()
        guarded = client.filter(users.name)
        guard = guarded.guard(check_timeout=PATIENCE)
        assert await guard.write("ann", lambda: guarded.check("ann")) is True
        assert await guard.read("ann", lambda: asyncio.sleep(0, "row")) == "row"
        assert await guard.read("bo", fail) is None
        assert await guard.may_exist("bo") is False
        with pytest.raises(maybed.NoSuchFilterError):
            await client.filter("missing").guard().write("ann", fail)

    run(main())
