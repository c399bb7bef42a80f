"""Loops over fits that end in a choice: of options, or of a method."""
