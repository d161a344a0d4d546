"""Real stores on loopback, and a proxy that makes them slow or unreliable. Nothing here imports aiorecords."""
