"""A `Store` for each kind of URL: how to address and authorise its requests, and how to read its errors."""
