"""Writing TFRecord files: `session` takes records from the caller, and `sinks` puts them in a store."""
