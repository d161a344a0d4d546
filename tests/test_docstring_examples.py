"""The examples in the public docstrings run as they are written, each in an empty folder."""

import doctest

import numpy as np
import pytest

import aiorecords as ar
from tests.support.public import public_names

DOCSTRINGS = {name: value.__doc__ for name, value in public_names() if value is not None and value.__doc__}


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if ">>>" in text])
def test_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], {"ar": ar, "np": np}, name, None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example).failed
