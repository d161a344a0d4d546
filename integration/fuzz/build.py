"""A copy of the project whose extension is built under AddressSanitizer and UBSan."""

import os
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Not through setup.py: Python's own flags have -fwrapv, which hides signed overflow from UBSan.
FLAGS = [
    *("-std=c11", "-O1", "-g1", "-fPIC", "-fvisibility=hidden", "-fno-omit-frame-pointer"),
    *("-Wall", "-Wextra", "-Werror", "-DPy_LIMITED_API=0x030B0000"),
    *("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"),
]


def sanitized_copy(tree, compiler, *flags):
    """Replace the folder `tree` with such a copy."""
    shutil.rmtree(tree, ignore_errors=True)
    for name in ("aiorecords", "tests", "integration"):
        shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(ROOT / name, tree)
    native = tree / "aiorecords" / "_native"

    def compiled(source):
        includes = ["-I", native, "-isystem", sysconfig.get_path("include")]
        subprocess.run([compiler, *FLAGS, *flags, *includes, "-c", source, "-o", source.with_suffix(".o")], check=True)
        return source.with_suffix(".o")

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        objects = list(threads.map(compiled, sorted(native.rglob("*.c"))))
    subprocess.run([compiler, "-shared", *objects, "-o", native / "core.abi3.so"], check=True)


def environment(tree, *runtimes):
    """What Python needs to run from `tree`, with the sanitizers' libraries in `runtimes`."""
    return os.environ | {
        "PYTHONPATH": str(tree),
        "LD_PRELOAD": " ".join(map(str, runtimes)),
        # Python's own allocator would hide small objects from the sanitizer, and it frees little at exit.
        "PYTHONMALLOC": "malloc",
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=16",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
