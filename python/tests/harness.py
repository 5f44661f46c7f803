"""Servers and child processes that a test controls."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time
import traceback

PATIENCE = 60


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


class Server:
    def __init__(self, folder, *flags, **environment):
        self.folder, self.flags, self.environment = folder, flags, environment
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        """Starts it, on its old port if it had one."""
        log = self.folder / "log"
        settings = ["--listen", self.address, "--data-dir", self.folder / "data"]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [os.environ["MAYBED"], "serve", *settings, "--max-memory", "1GiB", *self.flags],
                stderr=output,
                env=os.environ | self.environment,
            )

        def address():
            assert self.process.poll() is None, log.read_text()
            return re.search(r"listening on \D*(127\.0\.0\.1:\d+)\D", log.read_text())

        self.address = wait_until(address)[1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


@contextlib.contextmanager
def refusing_address():
    """A port of our own on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@contextlib.contextmanager
def forked(work):
    """Runs `work` in a child beside the block, and fails if it raises or hangs."""
    pid = os.fork()
    if pid == 0:
        signal.alarm(PATIENCE)
        try:
            work()
        except BaseException:  # noqa: BLE001 - the child must not return into pytest
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    try:
        yield
    finally:
        status = os.waitpid(pid, 0)[1]
    assert os.waitstatus_to_exitcode(status) == 0


@contextlib.contextmanager
def program(source, *arguments):
    """Another interpreter, with pipes for its three streams."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(source), *arguments]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # Away from the package's source, which lacks the compiled part.
    with subprocess.Popen(command, text=True, cwd=os.path.dirname(__file__), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
