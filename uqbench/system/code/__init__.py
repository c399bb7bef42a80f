"""Fingerprints of the code that shapes a result, blind to all that cannot change one."""
