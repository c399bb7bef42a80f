"""The contracts between the packages, and the building blocks that several methods share."""
