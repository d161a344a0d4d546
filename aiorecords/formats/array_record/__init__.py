"""ArrayRecord: a Riegeli file whose footer lists its chunks."""
