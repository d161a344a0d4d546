"""Running functions in other processes.

In the parent, `pool` shares chunks among `worker`s, each of which has a process from `launch`. That process runs
`child`. Both sides use `channel`, `pickling`, `failures`, `imports` and `steps`.
"""
