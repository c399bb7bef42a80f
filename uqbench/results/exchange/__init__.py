"""Splits that go out to other libraries, and their predictions that come back."""
