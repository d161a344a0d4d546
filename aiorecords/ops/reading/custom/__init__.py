"""The adapters behind `aiorecords.extend`, which keep our own interfaces out of what users write against."""
