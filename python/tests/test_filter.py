"""The blocking calls and their arguments."""

import enum
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import maybed


def test_keys_are_added_and_checked(users):
    assert [users.add("ann"), users.add("ann")] == [True, False]
    assert [users.check("ann"), users.check("bo")] == [True, False]
    assert ["ann" in users, "bo" in users] == [True, False]
    assert users.add_many(["ann", "bo"]) == [False, True]
    assert users.check_many(key for key in ["cy", "bo"]) == [False, True]
    assert users.check_many([]) == []


def test_a_str_is_its_utf8_and_bytes_are_any_bytes(users):
    class Colour(str, enum.Enum):
        RED = "red"

    class Digest(bytes):
        pass

    users.add_many(["é 🙂\n", b"\x00\xff", "", Colour.RED, Digest(b"d")])
    asked = ["é 🙂\n".encode(), b"\x00\xff", b"", "red", "d", "é 🙂\n".encode("utf-16"), b"\x00"]
    assert users.check_many(asked) == [True] * 5 + [False] * 2


@pytest.mark.parametrize("key", [1, None, 1.5, bytearray(b"a"), ["a"]])
def test_other_keys_are_refused_before_any_is_added(users, key):
    for call in [
        users.add,
        users.check,
        users.__contains__,
        lambda key: users.add_many(["a", key]),
    ]:
        with pytest.raises(TypeError, match="expected str or bytes"):
            call(key)
    assert users.info().size == 0


def test_a_str_without_utf8_is_refused(users):
    with pytest.raises(UnicodeEncodeError):
        users.check("\ud800")


@pytest.mark.parametrize("keys", ["ann", b"ann"])
def test_one_key_is_not_taken_for_a_batch_of_its_letters(users, keys):
    with pytest.raises(TypeError, match="iterable of keys"):
        users.add_many(keys)


def test_a_batch_may_be_larger_than_a_request(users):
    keys = [f"{index:0100}" for index in range(30_000)]
    assert users.add_many(keys[::2]) == [True] * 15_000
    assert users.check_many(keys) == [True, False] * 15_000


def test_options_are_keywords(client, name):
    options = {"kind": "cuckoo", "capacity": 5000, "prob": 1e-5, "in_memory": True, "seed": None}
    info = client.create(name, **options, loading=True).info()
    assert (info.kind, info.prob, info.sync, info.state) == ("cuckoo", 1e-5, None, "loading")
    assert 5000 <= info.capacity < 10_000


@pytest.mark.parametrize("hour", [3600, 3600.0, timedelta(hours=1), "1h"])
def test_a_duration_has_several_forms(client, name, hour):
    assert 3500 < client.create(name, ttl=hour).ttl() <= 3600


@pytest.mark.parametrize(
    "options",
    [{"capacty": 1}, {"prob": 2}, {"kind": "bloom prob=0.5"}, {"ttl": -1}, {"ttl": float("nan")}],
)
def test_a_bad_option_makes_no_filter(client, name, options):
    with pytest.raises(maybed.ArgumentError):
        client.create(name, **options)
    assert name not in client.names()


def test_a_name_is_taken_once(client, users):
    users.add("ann")
    with pytest.raises(maybed.FilterExistsError):
        client.create(users.name)
    assert "ann" in client.create(users.name, exist_ok=True)


def test_a_filter_that_exists_must_have_the_options(client, name):
    info = client.create(name, capacity="2k", prob="0.1%").info()
    assert (info.capacity, info.prob) == (2000, 0.001)
    client.create(name, capacity=2e3, prob=0.001, exist_ok=True)
    for option in [{"capacity": "1M"}, {"prob": 1e-9}, {"kind": "cuckoo"}, {"loading": True}]:
        with pytest.raises(maybed.FilterExistsError, match=f"not with {next(iter(option))}="):
            client.create(name, exist_ok=True, **option)


def test_names_may_be_any_bytes(client):
    names = ["odd: a b\n", "odd: é", "odd: \udcff"]
    for name in names:
        client.create(name, prob=1e-9).add(name.encode(errors="surrogateescape"))
    assert client.names("odd:") == names
    assert client.which("odd:", b"odd: \xff") == names[2:]
    assert repr(client.filter(names[0])) == r"<maybed.Filter 'odd: a b\n'>"


def test_keys_are_counted_and_removed(client, name):
    jobs = client.create(name, kind="cuckoo", prob=1e-6)
    jobs.add_many(["a", "a", "b"])
    assert [jobs.add_new("a"), *jobs.add_new_many(["b", "c"])] == [False, False, True]
    assert jobs.count("a") == 2
    assert [jobs.remove("b"), *jobs.remove_many(["c", "d"])] == [True, True, False]
    assert jobs.check_many(["a", "b", "c"]) == [True, False, False]


def test_a_filter_goes_through_its_whole_life(client, users):
    users.add("old")
    rebuilt = users.rebuild(f"{users.name}.next", capacity=777_000)
    with pytest.raises(maybed.Error):
        rebuilt.rename(users.name)
    users.add("new")
    assert rebuilt.promote(force=True) is None
    assert users.check_many(["old", "new"]) == [False, True]

    users.unready()
    assert "old" in users
    users.ready()
    assert "old" not in users

    users.expire(timedelta(days=1))
    assert users.ttl() > 86_000
    users.persist()
    assert users.ttl() is None

    other = client.create(f"{users.name}.other")
    with pytest.raises(maybed.FilterExistsError):
        users.rename(other.name)
    assert "new" in users.rename(other.name, replace=True)
    other.reset()
    assert "new" not in other
    other.drop()
    assert client.names(other.name) == []


def test_a_missing_filter_is_an_exception_and_never_false(client):
    missing = client.filter("missing")
    for call in [
        missing.check,
        missing.add,
        missing.__contains__,
        lambda k: missing.check_many([k]),
    ]:
        with pytest.raises(maybed.NoSuchFilterError) as raised:
            call("ann")
        assert raised.value.code == "NoSuchFilter"


def test_a_batch_that_stops_tells_which_keys_are_in(client, name):
    small, keys = client.create(name, capacity=100, grow=0), [str(key) for key in range(10_000)]
    with pytest.raises(maybed.FilterFullError) as raised:
        small.add_many(keys)
    # As when it comes back from a worker process.
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.code, 100 <= len(error.done) < 1000) == ("Full", True)
    assert all(small.check_many(keys[: len(error.done)]))


def test_threads_that_share_a_client_get_their_own_answers(users):
    def work(thread):
        for index in range(300):
            key = f"{thread}:{index}"
            assert [key in users, users.add(key), key in users] == [False, True, True]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert users.info().size == 2400


def test_the_guard_skips_only_keys_that_were_never_written(users):
    guard = users.guard(check_timeout=60)
    assert guard.write("ann", lambda: "ann" in users) is True
    assert guard.read("ann", lambda: "row") == "row"
    assert guard.read("bo", lambda: pytest.fail("looked up")) is None
    assert [guard.may_exist("ann"), guard.may_exist("bo")] == [True, False]
    assert guard.counts() == maybed.GuardCounts(skipped=2, passed=2, unguarded=0)


def test_without_an_answer_the_guard_looks_up_and_does_not_commit(client):
    guard = client.filter("missing").guard()
    assert guard.read("ann", lambda: "row") == "row"
    with pytest.raises(maybed.NoSuchFilterError):
        guard.write("ann", lambda: pytest.fail("committed"))
    assert guard.counts().unguarded == 1
