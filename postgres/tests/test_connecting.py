"""Passwords, TLS, and the manual's commands."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from harness import MAYBED, OWNER, PASSWORD, Postgres, Process

COLUMN = ["--table", "users", "--column", "email"]


def certificate(folder, name, *options):
    files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"]
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run([*command, "-nodes", *files, *options], check=True, capture_output=True)
    if OWNER:
        shutil.chown(folder / f"{name}.key", OWNER)


def test_each_way_to_give_a_password_works_and_none_is_printed(postgres, server, users, tmp_path):
    def verify(url, **variables):
        finished = server.run(
            "follow", "users", *url, *COLUMN, "--verify", **{"PGPASSWORD": ""} | variables
        )
        assert "ss/word" not in finished.stderr
        return finished.stdout + finished.stderr

    with server.follow(*users, "--max-lag", "1h"):
        server.wait_until_ready("users")
        assert "wants a password" in verify([postgres.url()])
        assert "authentication failed" in verify([postgres.url()], PGPASSWORD="bad/ss/word")
        assert "%XX" in verify([postgres.url(f"postgres:{PASSWORD}")])
        assert "has all 5000" in verify([postgres.url(f"postgres:{quote(PASSWORD, safe='')}")])
        assert "has all" in verify(
            [], PGHOST=str(postgres.folder), PGPORT=str(postgres.port), PGUSER="postgres"
        )
        (tmp_path / ".pgpass").write_text(f"*:{postgres.port}:*:postgres:{PASSWORD}\n")
        (tmp_path / ".pgpass").chmod(0o600)
        assert "has all" in verify([postgres.url()])
        postgres.run("SET password_encryption = md5", f"ALTER ROLE postgres PASSWORD '{PASSWORD}'")
        assert "has all" in verify([postgres.url()])
        url = postgres.url("a:secret")
        for misplaced in [[url, *COLUMN], ["--file", url], ["users", url, url, *COLUMN]]:
            assert "secret" not in server.run("follow", *misplaced).stderr


def test_each_tls_mode_checks_what_it_says(postgres, server, users):
    def works(host, **parameters):
        query = "&".join(f"{name}={value}" for name, value in parameters.items())
        url = f"postgres://postgres@{host}:{postgres.port}/postgres?{query}"
        return server.run("follow", "users", url, *COLUMN, "--verify").returncode == 0

    folder = postgres.data
    signed = ["-CA", folder / "ca.crt", "-CAkey", folder / "ca.key"]
    signed += ["-addext", "basicConstraints=CA:FALSE"]
    certificate(folder, "ca", "-subj", "/CN=ca")
    certificate(folder, "other", "-subj", "/CN=other")
    certificate(
        folder, "server", "-subj", "/CN=db", "-addext", "subjectAltName=DNS:localhost", *signed
    )
    certificate(folder, "client", "-subj", "/CN=postgres", *signed)
    with server.follow(*users, "--max-lag", "1h"):
        server.wait_until_ready("users")
        assert not works("localhost", sslmode="require")
        (folder / "pg_hba.conf").write_text(
            "local all all trust\nhostssl all all 127.0.0.1/32 md5 clientcert=verify-full\n"
        )
        postgres.run("ALTER SYSTEM SET ssl = on", "ALTER SYSTEM SET ssl_ca_file = 'ca.crt'")
        postgres.kill()
        postgres.start()
        postgres.wait_until_up()
    own = {"sslcert": folder / "client.crt", "sslkey": folder / "client.key"}
    variables = {f"PG{name.upper()}": str(file) for name, file in own.items()}
    with server.follow(*users, "--max-lag", "1h", **variables) as follower:
        follower.wait_for("the filter is ready")
        ca, other = folder / "ca.crt", folder / "other.crt"
        assert works("localhost", sslmode="verify-full", sslrootcert=ca, **own)
        assert works("127.0.0.1", sslmode="verify-ca", sslrootcert=ca, **own)
        assert not works("127.0.0.1", sslmode="verify-full", sslrootcert=ca, **own)
        assert not works("127.0.0.1", sslmode="verify-ca", sslrootcert=other, **own)
        assert not works("localhost", sslmode="require")
        assert not works("localhost", sslmode="disable", **own)


def test_the_manual_goes_from_a_table_to_a_guarded_service(postgres, server):
    page = (Path(__file__).parents[2] / "docs/postgres.md").read_text()
    create, follow, wait, verify, stop = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    (service,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    path = os.pathsep.join(map(str, [Path(MAYBED).parent, postgres.programs, os.environ["PATH"]]))
    variables = server.variables | {"PATH": path, "DATABASE_URL": postgres.url()}

    def run(*command):
        return subprocess.run(
            command, env=variables, check=True, capture_output=True, text=True, timeout=60
        )

    run("bash", "-ec", create)
    with Process(["bash", "-ec", follow], env=variables) as follower:
        follower.wait_for(re.search(r'"(ALTER SYSTEM.*?)"', wait)[1])
        run("bash", "-ec", wait)
        server.wait_until_ready("emails")
        service = service.replace("127.0.0.1:8673", server.address)
        assert run(sys.executable, "-c", service).stdout == "('Ann',)\nNone\n('Bo',)\n"
        assert "has all 2 rows" in run("bash", "-ec", verify).stdout
    run("bash", "-ec", stop)
    assert postgres.run("SELECT count(*) FROM pg_replication_slots") == [(0,)]


def test_a_first_start_fails_without_a_sender_for_the_standby(server):
    with Postgres("fsync = off", "max_wal_senders = 1") as postgres:
        postgres.run("CREATE TABLE users (email text PRIMARY KEY)")
        follow = ["users", postgres.url(), "--table", "users", "--column", "email"]
        refused = server.run("follow", *follow)
        assert refused.returncode != 0
        assert "max_wal_senders" in refused.stderr
        assert "ALTER SYSTEM" not in refused.stderr
        assert postgres.run("SELECT slot_name FROM pg_replication_slots") == []
        with server.follow(*follow, "--max-lag", "1s"):
            server.wait_until_ready("users")
