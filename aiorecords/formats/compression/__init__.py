"""Compression of whole files."""
