"""The run store and its copy in W&B."""
