"""Reading any records of indexed files, in any order. A format takes part through its `RecordLayout`."""
