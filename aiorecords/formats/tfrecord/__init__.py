"""TFRecord files, and the indexes beside them."""
