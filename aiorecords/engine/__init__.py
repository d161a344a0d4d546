"""Running a plan: stages on a private event loop, chunks between them, and positions to resume from."""
