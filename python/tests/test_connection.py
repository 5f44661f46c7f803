"""Connecting, waiting, failing and closing."""

import os
import signal
import subprocess
import threading
import time

import pytest
from harness import PATIENCE, Server, program, refusing_address, wait_until

import maybed


def test_a_server_that_is_not_there_is_a_connection_error():
    with refusing_address() as address:
        with pytest.raises(ConnectionError, match=f"cannot connect to {address}"):
            maybed.Client(address, timeout=3600)
        users = maybed.Client(address, lazy=True, fail_fast=True, timeout=3600).filter("users")
        with pytest.raises(maybed.UnavailableError):
            users.check("ann")
        assert users.guard().may_exist("ann")


def test_a_bad_address_is_refused_without_being_quoted():
    with pytest.raises(ValueError, match="an address is") as raised:
        maybed.Client("redis://:secret@127.0.0.1:1", lazy=True)
    assert "secret" not in str(raised.value)


def test_the_first_address_that_answers_is_used(server):
    with refusing_address() as refusing:
        for addresses in [[refusing, server.address], f"{refusing},{server.address}"]:
            assert int(maybed.Client(addresses).stats()["max_request_bytes"]) > 0


def test_passwords_over_tls(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*request, "-keyout", key, "-out", cert], check=True, capture_output=True)
    passwords = {"MAYBED_PASSWORD": "writer-secret", "MAYBED_READ_ONLY_PASSWORD": "reader-secret"}
    with Server(tmp_path, "--tls-cert", cert, "--tls-key", key, **passwords) as server:
        address = f"tls://{server.address}"
        writer = maybed.Client(address, tls_ca=cert, password="writer-secret")
        writer.create("users").add("ann")
        assert repr(writer) == f"<maybed.Client {address}>"

        users = maybed.Client(address, tls_ca=str(cert), password=b"reader-secret").filter("users")
        assert "ann" in users
        with pytest.raises(maybed.AccessError):
            users.add("bo")
        for password in [None, "wrong"]:
            with pytest.raises(maybed.AccessError):
                maybed.Client(address, tls_ca=cert, password=password)
        with pytest.raises(maybed.Error, match="TLS"):
            maybed.Client(address, password="writer-secret")


def test_a_named_user_has_only_its_own_filters(tmp_path):
    settings = tmp_path / "maybed.toml"
    settings.write_text("[users.shop]\npassword = 'secret'\nprefixes = ['shop:']\nright = 'add'\n")
    with Server(tmp_path, "--config", settings) as server:
        shop = maybed.Client(server.address, user="shop", password="secret")
        assert shop.create("shop:carts").add("ann")
        with pytest.raises(maybed.AccessError):
            shop.create("ads:seen")
        for user in [None, "ads"]:
            with pytest.raises(maybed.AccessError):
                maybed.Client(server.address, user=user, password="secret")


def test_a_late_reply_is_a_timeout_and_leaves_a_write_in_doubt(own_server):
    maybed.Client(own_server.address).create("users")
    users = maybed.Client(own_server.address, timeout=0.5).filter("users")
    with own_server.paused():
        with pytest.raises(TimeoutError):
            users.check("ann")
        with pytest.raises(maybed.OutcomeUnknownError):
            users.add("ann")


def test_a_write_right_after_a_restart_goes_to_the_new_connection(own_server):
    users = maybed.Client(own_server.address).create("users", prob=1e-9)
    for key in "abcde":
        own_server.kill()
        own_server.start()
        assert users.add(key)
    assert users.check_many(list("abcdef")) == [True] * 5 + [False]


def test_other_threads_run_while_a_call_waits(own_server):
    users = maybed.Client(own_server.address, timeout=PATIENCE).create("users")
    answers = []
    with own_server.paused():
        caller = threading.Thread(target=lambda: answers.append("ann" in users))
        caller.start()
        time.sleep(0.2)
        # With the GIL held, only the call's timeout would have let this thread get here.
        assert caller.is_alive()
    caller.join()
    assert answers == [False]


@pytest.mark.parametrize(
    "call", ["'ann' in users", "users.check_many(['ann'])", "maybed.Client(sys.argv[1], **hour)"]
)
def test_ctrl_c_ends_a_wait_and_leaves_the_client_usable(own_server, call):
    source = f"""
        import maybed, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        hour = dict(timeout=3600, connect_timeout=3600)
        users = maybed.Client(sys.argv[1], **hour).create("users", prob=1e-9)
        users.add("bo")
        input("ready\\n")
        try:
            signal.alarm({PATIENCE})
            print("calling")
            {call}
        except KeyboardInterrupt:
            print("interrupted")
        print("bo" in users)
    """
    with program(source, own_server.address) as process:
        assert process.stdout.readline() == "ready\n"
        with own_server.paused():
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "calling\n"
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "interrupted\n"
        assert process.stdout.readline() == "True\n"


def test_closing_ends_what_came_from_the_client(client, users):
    guard = users.guard()
    client.close()
    for call in [users.check, guard.may_exist, client.names]:
        with pytest.raises(maybed.ClosedError):
            call("ann")


@pytest.mark.parametrize("end", [maybed.Client.close, lambda client: None])
def test_a_client_that_is_closed_or_dropped_leaves_nothing_behind(server, end):
    def resources():
        return {(kind, it) for kind in ["fd", "task"] for it in os.listdir(f"/proc/self/{kind}")}

    before = resources()
    for _ in range(10):
        end(maybed.Client(server.address))
    wait_until(lambda: len(resources()) <= len(before))


def test_the_interpreter_exits_cleanly_amid_calls(server, users):
    source = """
        import asyncio, maybed, sys, threading, time
        def check_forever():
            users = maybed.Client(sys.argv[1]).filter(sys.argv[2])
            while True:
                users.check("ann")
        async def await_forever():
            users = maybed.AsyncClient(sys.argv[1]).filter(sys.argv[2])
            while True:
                await users.check("ann")
        for work in [check_forever, lambda: asyncio.run(await_forever())] * 2:
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """
    for _ in range(5):
        with program(source, server.address, users.name) as process:
            assert (process.communicate(timeout=PATIENCE), process.returncode) == (("", ""), 0)
