"""Reading indexed formats: each file's index first, and then only the blocks that hold the wanted rows."""
