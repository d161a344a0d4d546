"""The C core. `kernels/` is plain C that knows no Python; `binding/` checks arguments and releases the GIL."""
