"""Arrays that are stored in one value: tensors and images."""
