"""Reading any records of indexed TFRecord files, in any order."""
