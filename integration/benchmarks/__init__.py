"""aiorecords beside its peers. `python -m integration.benchmarks --help` says how to run it."""
