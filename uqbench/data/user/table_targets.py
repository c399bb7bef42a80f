"""The former home of the tests of a target's values."""

from uqbench.data.user.table.outliers import find_target_codes as codes_in
from uqbench.data.user.table.outliers import find_target_outliers as slips_in

__all__ = ["codes_in", "slips_in"]
