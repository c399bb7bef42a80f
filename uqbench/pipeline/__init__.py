"""The life of a run, from its overrides to its outcome. It prints nothing itself."""
