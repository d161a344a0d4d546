"""URLs to bytes.

`client.Storage` is the entry point. It finds files with `names/` and dispatches each to one of the `stores/`, which
return a `Source` to read or an `Upload` to write, and reach their servers through `network/`. `cache/` and `files/`
build on those two interfaces.
"""
