"""URLs to bytes."""
