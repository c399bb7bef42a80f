"""From a table as people save it to a network's inputs: files -> sheet -> cells -> columns."""
