"""Which columns can be followed, and what their keys are."""

import os

from harness import PASSWORD, Postgres, wait_until

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def test_one_process_follows_a_column_of_each_type(postgres, server, tmp_path):
    columns = {
        "text": ("'é\\n'", "E'a\\tb'", ["é\\n", "a\tb"]),
        "varchar(9)": ("''", "' x '", ["", " x "]),
        "uuid": (f"'{UUID.upper()}'", "NULL", [UUID]),
        "int2": ("-1", "32767", ["-1", "32767"]),
        "email": ("'A@b'", "'c'", ["A@b", "c"]),
        "int8": ("NULL", "-9223372036854775808", ["-9223372036854775808"]),
        "bytea": ("'\\x00ff'", "'\\x0a'", [b"\0\xff", b"\n"]),
    }
    definitions = ", ".join(f'"Key {n}" {kind}' for n, kind in enumerate(columns))
    first, second, keys = zip(*columns.values(), strict=True)
    postgres.run(
        'CREATE DOMAIN email AS text; CREATE SCHEMA "it\'s"',
        f'CREATE TABLE "it\'s"."T" ({definitions}, id serial PRIMARY KEY)',
        f'INSERT INTO "it\'s"."T" VALUES ({", ".join(first)})',
    )
    entry = '[[follow]]\nfilter = "f{0}"\ntable = "\\"it\'s\\".\\"T\\""\ncolumn = "Key {0}"\nprob = 1e-9\n'
    file = tmp_path / "follow.toml"
    file.write_text(f'url = "{postgres.url()}"\n' + "".join(map(entry.format, range(len(keys)))))
    names = ", ".join(f"maybed_f{n}" for n in range(len(keys)))
    with server.follow("--file", file) as follower:
        follower.wait_for(f"'FIRST 7 ({names})'", 7)
        postgres.await_standbys(f"FIRST 7 ({names})")
        follower.wait_for("copied", 7)
        postgres.run(f'INSERT INTO "it\'s"."T" VALUES ({", ".join(second)})')
        for number, expected in enumerate(keys):
            assert all(server.answers(f"f{number}", expected))
            assert server.client.filter(f"f{number}").info().size == len(expected)


def test_partitions_and_values_stored_out_of_line(postgres, server):
    long = "SELECT string_agg(md5(n::text || {}), '') FROM generate_series(1, 3000) n"
    postgres.run(
        "CREATE TABLE docs (id int PRIMARY KEY, gone int, note text, body text) PARTITION BY RANGE (id)",
        "ALTER TABLE docs DROP gone",
        "CREATE TABLE low (body text, note text, id int PRIMARY KEY)",
        "ALTER TABLE docs ATTACH PARTITION low FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE mid PARTITION OF docs FOR VALUES FROM (10) TO (20)",
        "CREATE TABLE high (LIKE docs INCLUDING ALL); INSERT INTO high VALUES (20, '', 'attached')",
        f"INSERT INTO docs VALUES (1, '', ({long.format(1)}))",
    )
    postgres.await_standbys("maybed_docs")
    with server.follow("docs", postgres.url(), "--table", "docs", "--column", "body"):
        server.wait_until_ready("docs")
        for statement in [
            f"INSERT INTO low VALUES (({long.format(2)}), 'not a key', 2)",
            "UPDATE docs SET note = 'changed'",
            "UPDATE docs SET id = 11 WHERE id = 1",
            "ALTER TABLE docs ATTACH PARTITION high FOR VALUES FROM (20) TO (30)",
            (
                "ALTER TABLE docs DETACH PARTITION high; INSERT INTO high VALUES (21, '', 'meanwhile');"
                "ALTER TABLE docs ATTACH PARTITION high FOR VALUES FROM (20) TO (30)"
            ),
        ]:
            postgres.run(statement)
            keys = [key for (key,) in postgres.run("SELECT body FROM docs")]
            assert all(server.client.filter("docs").check_many(keys))
            assert all(server.answers("docs", keys))


def test_a_huge_transaction_takes_bounded_memory(postgres, server):
    rows = int(os.environ.get("TRANSACTION_ROWS", "1000000"))
    postgres.run("CREATE TABLE bulk (key int8); ALTER TABLE bulk REPLICA IDENTITY FULL")
    postgres.await_standbys("maybed_bulk")
    with server.follow("bulk", postgres.url(), "--table", "bulk", "--column", "key") as follower:
        server.wait_until_ready("bulk")
        before = follower.peak_bytes()
        postgres.run(f"INSERT INTO bulk SELECT generate_series(1, {rows})")
        assert all(server.answers("bulk", map(str, range(rows, 0, -997))))
        assert follower.peak_bytes() < before + (6 << 20)


def test_whatever_could_miss_a_row_is_refused_with_the_cause(postgres, server):
    postgres.run(
        f"CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'",
        f"CREATE ROLE reader LOGIN REPLICATION PASSWORD '{PASSWORD}'",
        "CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
    )
    table = "CREATE TABLE t (id int PRIMARY KEY, k {})".format
    owned = f"{table('text')}; ALTER TABLE t OWNER TO reader"
    for user, definition, cause in [
        ("postgres", "SELECT", "no such table"),
        ("postgres", "CREATE TABLE t (id int PRIMARY KEY)", "no such column"),
        ("postgres", "CREATE TABLE t (k text)", "no primary key"),
        ("postgres", "CREATE UNLOGGED TABLE t (k text PRIMARY KEY)", "unlogged"),
        ("postgres", table("text GENERATED ALWAYS AS (id::text) STORED"), "generated"),
        ("postgres", table("text COLLATE folded"), "collation"),
        ("postgres", table("numeric"), "type numeric"),
        ("postgres", table("char(5)"), "type character"),
        ("postgres", f"{table('text')}; CREATE TABLE child () INHERITS (t)", "inherit"),
        ("plain", table("text"), "GRANT SELECT"),
        ("plain", f"{table('text')}; GRANT SELECT ON t TO plain", "REPLICATION"),
        ("reader", f"{table('text')}; GRANT SELECT ON t TO reader", "owner"),
        ("reader", owned, "GRANT CREATE"),
        ("reader", f"{owned}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", "row security"),
    ]:
        postgres.run("DROP TABLE IF EXISTS t CASCADE", definition)
        finished = server.run("follow", "f", postgres.url(user), "--table", "t", "--column", "k")
        assert finished.returncode == 1
        assert cause in finished.stderr
    assert server.client.names() == []
    assert postgres.run("SELECT count(*) FROM pg_publication") == [(0,)]

    postgres.run("ALTER ROLE reader BYPASSRLS; GRANT CREATE ON DATABASE postgres TO reader")
    postgres.await_standbys("maybed_f")
    with server.follow("f", postgres.url("reader"), "--table", "t", "--column", "k"):
        wait_until("an owner who is no superuser can follow", lambda: server.is_ready("f"))


def test_a_log_without_rows_is_refused(server):
    with Postgres("wal_level = replica") as postgres:
        postgres.run("CREATE TABLE t (k text PRIMARY KEY)")
        finished = server.run("follow", "f", postgres.url(), "--table", "t", "--column", "k")
        assert "wal_level" in finished.stderr
