import pytest
from harness import Postgres, Server


@pytest.fixture
def postgres():
    with Postgres("fsync = off", "max_wal_senders = 14") as cluster:
        cluster.run(
            "CREATE TABLE users (id bigserial PRIMARY KEY, email text)",
            "INSERT INTO users (email) SELECT 'old' || n FROM generate_series(1, 5000) n",
        )
        yield cluster


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as started:
        yield started


@pytest.fixture
def users(postgres):
    """The arguments that name the filter `users` and its column."""
    return ["users", postgres.url(), "--table", "users", "--column", "email", "--prob", "1e-9"]
