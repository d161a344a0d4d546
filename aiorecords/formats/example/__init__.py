"""Examples and SequenceExamples: their specs, parsing and encoding."""
