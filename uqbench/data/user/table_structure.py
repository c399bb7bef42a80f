"""The former home of `untyped_column`."""

from uqbench.data.user.table.columns import untyped_column

__all__ = ["untyped_column"]
