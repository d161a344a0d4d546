"""Nested values, batching, and the in-memory representations of a chunk's elements."""
