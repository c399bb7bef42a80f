"""The gate of `uqbench compare`, which tells whether a change has made a method worse."""
