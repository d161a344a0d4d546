"""CSV. The native core parses rows into columns. These modules infer the dialect and types, and word the errors."""
