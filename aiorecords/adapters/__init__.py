"""Plans in the forms that frameworks take. `Dataset` imports each module, and so its framework, on first use."""

import contextlib
from collections.abc import Iterator

from aiorecords.errors import MissingExtraError


@contextlib.contextmanager
def requires_extra(framework: str, method: str, requirement: str) -> Iterator[None]:
    """Says what to install if an import inside finds no `framework`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != framework:
            raise
        raise MissingExtraError(f"{method}() needs {framework}: pip install {requirement}", name=framework) from None
