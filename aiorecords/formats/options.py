"""Validating the options of a format."""

from aiorecords.arguments import check_count


def validate_count(options: object, name: str, *, least: int) -> None:
    """Validate the field `name` of the frozen `options`, and make it a plain int so that its repr never varies."""
    object.__setattr__(options, name, check_count(name, getattr(options, name), least))
