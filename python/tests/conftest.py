"""Real servers, from the binary that MAYBED names."""

import itertools

import pytest
from harness import Server

import maybed

_names = (f"filter-{index}" for index in itertools.count())


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that leave it running."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def own_server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture
def client(server):
    with maybed.Client(server.address) as client:
        yield client


@pytest.fixture
def name():
    return next(_names)


@pytest.fixture
def users(client, name):
    return client.create(name, prob=1e-9, sync="os")
