"""Small inputs that the tests of several operators use."""

import numpy as np

import aiorecords as ar


def ints(*rows):
    return [np.array(row, np.int64) for row in rows]


def fail_on_thirds(x):
    return x + 0 // (x % 3)


def sequences():
    return ar.from_items([np.arange(1, n + 1) for n in (1, 4, 2, 5, 3, 1, 6)])
