"""Passing exceptions such as SystemExit from user code through the event loop."""


class WrappedBaseException(Exception):
    """Holds an exception that is not an `Exception`, which the event loop would take for its own."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def wrap_for_loop(error: BaseException) -> Exception:
    """The exception that a stage raises for `error` from user code."""
    return error if isinstance(error, Exception) else WrappedBaseException(error)


def unwrap_from_loop(error: Exception) -> BaseException:
    """The inverse of `wrap_for_loop`."""
    return error.error if isinstance(error, WrappedBaseException) else error
