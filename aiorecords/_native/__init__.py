"""The C core. `kernels/` is plain C that knows no Python; `binding/` checks arguments and lets go of the GIL."""
