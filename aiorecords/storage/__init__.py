"""URLs to bytes.

`client.Storage` is the door. It finds files with `names/` and hands each to one of the `stores/`, which give a `Source`
to read or an `Upload` to write, and reach their servers through `network/`. `cache/` and `files/` build on those two.
"""
