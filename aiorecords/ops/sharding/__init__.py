"""Assigning data to ranks and loader workers, and resuming it on another number of them."""
