"""Runs one topic with one tree of the package: `python side.py TREE TOPIC FOLDER`.

request.pickle in that folder says what to load and whether to store. The results go to results.pickle.
"""

import importlib
import os
import pickle
import sys
import traceback
from pathlib import Path


def attempt(function, *arguments):
    """The result and None, or None and the traceback, so that one case cannot fail the others."""
    try:
        return function(*arguments), None
    except Exception:
        return None, traceback.format_exc()


def check_imports(tree):
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "aiorecords"]
    strays = [module.__file__ for module in modules if not Path(module.__file__).is_relative_to(tree / "aiorecords")]
    assert modules and not strays, f"These are not from {tree}: {strays}"


def main(tree, topic_name, folder):
    sys.path[:1] = [tree, str(Path(__file__).parents[1])]
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path[:2])  # For worker processes and actors.
    os.environ["XDG_CACHE_HOME"] = os.path.join(folder, "user-cache")
    os.chdir(folder)
    to_load, stores = pickle.loads(Path("request.pickle").read_bytes())

    importlib.import_module("compatibility.data").write_once()
    topic = importlib.import_module(f"compatibility.{topic_name}")
    loaded = {name: attempt(topic.load, name, stored) for name, stored in to_load.items()}
    stored = {name: attempt(topic.store, name) for name in topic.CASES if stores}
    check_imports(Path(tree))
    Path("results.pickle").write_bytes(pickle.dumps((loaded, stored)))


if __name__ == "__main__":
    main(*sys.argv[1:])
