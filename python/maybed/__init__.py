"""The client of maybed, the membership filter server.

>>> users = maybed.Client("127.0.0.1:8673").create("users", capacity=1_000_000, exist_ok=True)
>>> users.add("ann")
True
>>> "bo" in users
False
"""

from maybed._errors import (
    AccessError,
    ArgumentError,
    ClosedError,
    Error,
    FilterExistsError,
    FilterFullError,
    NoSuchFilterError,
    OutcomeUnknownError,
    TimedOutError,
    UnavailableError,
)
from maybed._native import (
    AsyncClient,
    AsyncFilter,
    AsyncGuard,
    AsyncMirror,
    Client,
    Filter,
    Guard,
    Mirror,
    __version__,
)
from maybed._records import FilterInfo, GuardCounts, MirrorStatus

__all__ = [
    "AccessError",
    "ArgumentError",
    "AsyncClient",
    "AsyncFilter",
    "AsyncGuard",
    "AsyncMirror",
    "Client",
    "ClosedError",
    "Error",
    "Filter",
    "FilterExistsError",
    "FilterFullError",
    "FilterInfo",
    "Guard",
    "GuardCounts",
    "Mirror",
    "MirrorStatus",
    "NoSuchFilterError",
    "OutcomeUnknownError",
    "TimedOutError",
    "UnavailableError",
    "__version__",
]
