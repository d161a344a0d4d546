"""Plans in the forms that frameworks take. `Dataset` imports each module, and so its framework, on first use."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(framework: str, method: str, requirement: str) -> Iterator[None]:
    """Says what to install if an import inside finds no `framework`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != framework:
            raise
        raise ModuleNotFoundError(f"{method}() needs {framework}: pip install {requirement}", name=framework) from None
