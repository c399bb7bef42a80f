"""The exchange with other libraries: splits go out as files, and their predictions come back."""
