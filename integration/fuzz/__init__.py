"""Coverage-guided fuzzing of the parsers, and their tests under the sanitizers. docs/safety.md has the method."""
