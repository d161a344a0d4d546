"""Writing TFRecord files."""
