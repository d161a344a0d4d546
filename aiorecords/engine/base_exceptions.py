"""Errors from user code that are not `Exception`s."""


class WrappedBaseException(Exception):
    """Takes an exception such as SystemExit past the event loop, which would take it for its own."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def wrap_for_loop(error: BaseException) -> Exception:
    """What a stage raises for an error from user code."""
    return error if isinstance(error, Exception) else WrappedBaseException(error)


def unwrap(error: Exception) -> BaseException:
    """The inverse of `wrap_for_loop`."""
    return error.error if isinstance(error, WrappedBaseException) else error
