"""The exceptions of the package."""

from collections.abc import Sequence


class Error(Exception):
    """A call failed. That is never an answer: treat the key as possibly present.

    A write that fails changed nothing beyond `done`, unless this is an OutcomeUnknownError.
    """

    code: str | None = None
    """The server's name for the cause, such as "Damaged", if it was the server that refused."""

    done: Sequence[bool] = ()
    """If a batch of writes stopped midway, the answers for its first keys, which are acknowledged."""


class ArgumentError(Error, ValueError):
    """An address, an option or a key cannot be used."""


class UnavailableError(Error, ConnectionError):
    """No server could be reached, or could take the call."""


class TimedOutError(Error, TimeoutError):
    """No reply came in time."""


class OutcomeUnknownError(Error):
    """A write may or may not have been applied. You may repeat an add, but never a removal."""


class AccessError(Error):
    """The password is missing or wrong, or does not allow the call."""


class NoSuchFilterError(Error):
    """There is no filter of that name."""


class FilterExistsError(Error):
    """There already is a filter of that name."""


class FilterFullError(Error):
    """A fixed filter has no room for a new key."""


class ClosedError(Error):
    """The client or the mirror has been closed."""
