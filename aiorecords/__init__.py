"""Feed training loops from record files in cloud storage."""
