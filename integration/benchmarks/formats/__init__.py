"""For each format but TFRecord and CSV: its files, our side and its peers."""
