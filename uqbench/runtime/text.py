"""Names that have moved to `delimited.py` and `decoding.py`."""

from uqbench.runtime.decoding import open_text as decoded
from uqbench.runtime.delimited import CELLS_AT_ONCE, read_delimited

__all__ = ["CELLS_AT_ONCE", "decoded", "read_delimited"]
