"""What all remote stores share: retries, the HTTP client, and ranged downloads of one version."""
