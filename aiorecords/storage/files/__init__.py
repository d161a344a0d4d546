"""File objects over any store, for `ar.fs` and `ar.aiofs`."""
