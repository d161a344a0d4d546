"""Prepared TFDS folders: their metadata, split expressions, and the decoding of their records."""
