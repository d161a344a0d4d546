"""The operators. Each is a plan and the stage that runs it.

- Sources: `sources`, `generators`, `reading/`, `random_access/`, `queues/`.
- A function of each element: `mapping` and `scan`. `pacing` cuts the work into pieces, and `runners` run them.
- Holding elements back: `batching`, `grouping`, `shuffle` and its `slots`, `caching/`.
- Several inputs: `combining`, `interleave`. `round_robin` has the order of the latter, and of the readers.
- Choosing and counting elements: `extent`, `splitting`, `numbering`.
- Leaving them as they are: `passing`, `progress`.
- `building` makes operators out of others, and `writing/` stores elements.

A pickled dataset names the modules of its plans, so a plan's class cannot move.
"""
