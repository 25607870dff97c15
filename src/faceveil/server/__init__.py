"""The HTTP server. It has the storage key alone, so it can compare protected vectors and can never read one."""
