"""The former name of `Table`."""

from uqbench.runtime.table import Table

RawColumns = Table
