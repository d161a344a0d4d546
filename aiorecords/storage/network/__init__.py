"""The one path of every remote request: retries, HTTP, and ranged downloads of one version."""
