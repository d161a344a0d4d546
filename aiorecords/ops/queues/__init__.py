"""Data that is pushed rather than read."""
