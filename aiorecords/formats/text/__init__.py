"""Lines of text, and the handling of encodings that CSV shares."""
