"""Checking the options of a format."""

from aiorecords.arguments import check_count


def settle_count(options: object, name: str, *, least: int) -> None:
    """Check the field `name` of frozen `options`, and make it a plain int so that it is always described alike."""
    object.__setattr__(options, name, check_count(name, getattr(options, name), least))
