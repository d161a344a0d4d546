import sys
import sysconfig
import types

import pytest

from aiorecords.ops.caching.fingerprint import Fingerprint

PRELUDE = "import abc, collections, dataclasses, enum, functools, logging, pathlib, re, threading, numpy as np\n"

# Each defines f, and means something else for each value of N.
PROGRAMS = [
    "f = lambda x: x + N",
    "def f(x, n=N): return x + n",
    "def f(x, *, n=N): return x + n",
    "f = (lambda n: lambda x: x + n)(N)",
    "K = {'a': [N]}\nf = lambda x: [K['a'] for _ in x]",
    "def g(x): return g(x - N) if x else f(0)\ndef f(x): return g(x)",
    "f = functools.partial(max, N)",
    "@functools.lru_cache\ndef g(x): return N\nf = lambda x: g(x)",
    "@functools.singledispatch\ndef f(x): return N",
    "f = np.vectorize(lambda x: N)",
    "A = np.full((3, 4), N)[:, ::2]\nf = lambda x: A",
    "A = np.ma.masked_equal([1, 2], N)\nA.fill_value = 0\nf = lambda x: A",
    "A = np.ma.array([1, 2], mask=[0, 1], fill_value=N)\nf = lambda x: A",
    "R = np.random.default_rng(N)\nf = lambda x: R.random()",
    "R = re.compile('aN')\nf = R.match",
    "import struct\nS = struct.Struct('<Ni')\nf = lambda x: S.unpack(x)",
    "f = {'a': N}.get",
    "D = collections.defaultdict(list, a=N)\nf = lambda x: D[x]",
    "P = pathlib.Path('N'); S = {'a', 'b', P}\nf = lambda x: S",
    "class C(abc.ABC):\n def g(self): return N\nclass D(C):\n def __call__(self, x): return super().g()\nf = D()",
    "class C:\n @property\n def g(self): return N\n @staticmethod\n def h(): pass\nf = lambda x: C().g",
    "@dataclasses.dataclass(frozen=True)\nclass C:\n n: int\n def g(self, x): return self.n\nf = C(N).g",
    "@dataclasses.dataclass\nclass C:\n n: list = dataclasses.field(default_factory=lambda: N)\nf = lambda x: C()",
    "P = collections.namedtuple('P', 'a', defaults=[N])\nf = lambda x: P()",
    "class E(enum.Enum):\n A = N\nf = lambda x: E.A",
    "L, G = threading.Lock(), logging.getLogger()\nf = lambda x: (L, G, N)",
    "import aiorecords as ar\nS = {'a': ar.FixedLenFeature((N,), 'int64')}\nf = lambda x: ar.parse_example(x, S)",
    "import aiorecords as ar\nD = ar.range(5).map(lambda x: N)\nf = lambda x: D",
    "from aiorecords import Example\nf = lambda x: Example.FromString(x[N:])",
]


def digest(source, monkeypatch):
    module = types.ModuleType("program")
    monkeypatch.setitem(sys.modules, "program", module)
    exec(PRELUDE + source, vars(module))
    return Fingerprint(is_strict=True).of(module.f)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_digest_follows_the_meaning_and_not_the_layout(program, monkeypatch):
    one, moved, two = (
        program.replace("N", "1"),
        "\n\nunused = 0\n" + program.replace("N", "1"),
        program.replace("N", "2"),
    )
    assert digest(one, monkeypatch) == digest(moved, monkeypatch) != digest(two, monkeypatch)


@pytest.mark.parametrize("line", ["import helpers.text", "from helpers import text", "from helpers.text import clean"])
def test_a_module_imported_in_the_body_counts_by_its_file(line, tmp_path, monkeypatch):
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for number in (1, 1, 2):
        (tmp_path / "helpers" / "text.py").write_text(f"clean = {number}")
        digests.append(digest(f"def f(x):\n {line}", monkeypatch))
    assert digests[0] == digests[1] != digests[2] and "helpers" not in sys.modules


def test_an_installed_package_s_functions_of_one_name_are_told_apart():
    source = "fs = [lambda x: x + 1, lambda x: x * 2, *(lambda x, n=n: n for n in range(2))]"
    names = {"__name__": "installed"}
    exec(compile(source, f"{sysconfig.get_path('purelib')}/installed.py", "exec"), names)
    assert len({Fingerprint(is_strict=True).of(fn) for fn in names["fs"]}) == 4
