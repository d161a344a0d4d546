"""The parts of `read_tfds`: finding a folder and its metadata, reading its shards, and decoding their records."""
