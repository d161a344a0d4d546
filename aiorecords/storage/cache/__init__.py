"""The bytes of remote files on a local disk, shared by all the processes of a host."""
