"""What elements are made of, and how runs of them are held and batched."""
