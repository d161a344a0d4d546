"""What stored checkpoints depend on: their JSON, the validation of operators' states, and the seeds of seeded orders.

Every later release must load a stored checkpoint and go on with the same elements, so results here never change. That
also holds for each operator's identity and state class, and for `aiorecords.hashing`.
"""
