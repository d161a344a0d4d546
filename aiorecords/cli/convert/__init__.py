"""The `convert` command, with its readers and writers."""
