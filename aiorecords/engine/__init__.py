"""Running a plan: stages on a private event loop, chunks between them, and checkpoints to resume from."""
