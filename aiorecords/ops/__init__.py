"""The operators: a file for each family. Each is a plan and the stage that runs it."""
