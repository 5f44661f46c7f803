"""The plain values that calls return."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FilterInfo:
    """A filter's description. The fields are those of the server's `info`."""

    kind: str
    state: str
    """Whether its answers can be trusted: "ready", "loading" or "damaged"."""
    capacity: int
    size: int
    prob: float
    """The ceiling on its false-positive rate."""
    rate: float
    """The present estimate of that rate."""
    fill: float
    bytes: int
    layers: int
    grow: int
    loaded: bool
    """Whether it is in the server's memory now."""
    sync: str | None
    """None if its keys are never saved."""
    check_hits: int
    check_misses: int
    set_hits: int
    set_misses: int
    details: dict[str, str]
    """The fields that only some filters have."""


@dataclass(frozen=True)
class GuardCounts:
    """What a guard has done with its reads."""

    skipped: int
    """Lookups saved, because the filter said No."""
    passed: int
    """Lookups run because it said Yes."""
    unguarded: int
    """Lookups run because it gave no answer."""


@dataclass(frozen=True)
class MirrorStatus:
    """How a mirror is doing in this process."""

    has_lease: bool
    """Whether checks are answered in process now."""
    checks: int
    """How many keys have been."""
    snapshots: int
    """How often the whole filter has been fetched."""
    error: str | None
    """What last went wrong, unless there has been an update since."""
