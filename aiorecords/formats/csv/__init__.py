"""CSV. The core parses rows into columns; these modules work out what it is to look for, and explain its refusals."""
