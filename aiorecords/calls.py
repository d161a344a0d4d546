"""An operator written as the call that made it. Checkpoints and cache keys hold this text, so it must not change."""

from typing import NamedTuple


class Call(NamedTuple):
    """`str` gives text such as `batch(8, drop_remainder=True)`."""

    name: str
    arguments: tuple[str, ...] = ()
    """The text of each argument. Empty ones are left out."""
    chained: tuple["Call", ...] = ()
    """Method calls on the result, as in `read_tfrecord().partition(0, 2)`."""

    @classmethod
    def of(cls, name: str, /, *arguments: object, **options: object) -> "Call":
        """The call with the reprs of these values. Options that are None or False are left out."""
        return cls(name, tuple(map(repr, arguments))).with_options(**options)

    def with_options(self, /, **options: object) -> "Call":
        added = (f"{key}={value!r}" for key, value in options.items() if value is not None and value is not False)
        return self._replace(arguments=(*self.arguments, *added))

    def with_first(self, text: str) -> "Call":
        return self._replace(arguments=(text, *self.arguments))

    def with_last(self, text: str) -> "Call":
        return self._replace(arguments=(*self.arguments, text))

    def __str__(self) -> str:
        return ".".join([f"{self.name}({', '.join(filter(None, self.arguments))})", *map(str, self.chained)])
