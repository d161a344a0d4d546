"""WebDataset shards: tar archives whose neighbouring members form samples."""
