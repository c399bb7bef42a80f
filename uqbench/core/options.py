"""The base of everything that a YAML file configures, and the value types it is checked against."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, TypeVar

from annotated_types import Ge, Gt, Le, Lt

MOST_FOLDS = 100
Count = Annotated[int, Ge(1)]
# Far above what is useful, and far below what would fail slowly. docs/usage.md lists them.
Few = Annotated[int, Ge(1), Le(1024)]  # layers or members
Size = Annotated[int, Ge(1), Le(65_536)]  # widths or ranks
Many = Annotated[int, Ge(1), Le(1_000_000)]  # samples, bins or rounds
Natural = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Lt(1)]
Probability = Annotated[float, Gt(0), Lt(1)]
SearchSpace = dict[str, Any] | None  # as uqbench.selection.search_space reads it
OptionsT = TypeVar("OptionsT", bound="Options")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Defaults live in the YAML file.

    A default in the dataclass is for an option that changes nothing until it is set. At that value
    it stays out of the identity, so adding such an option keeps old configs and their ids valid.
    """

    unhashed: ClassVar[tuple[str, ...]] = ()  # labels, paths and evaluation settings

    def identity(self) -> dict[str, Any]:
        """The values that shape the fitted model, as plain data."""
        values: dict[str, Any] = {"class": type(self).__name__}
        for option in fields(self):
            value = getattr(self, option.name)
            if option.name not in self.unhashed and value != option.default:
                values[option.name] = _identity(value)
        return values

    def outside_code(self) -> list[Any]:
        """The classes, functions and named modules outside uqbench that shape its result."""
        return []

    def shared_with(self, kind: type[OptionsT]) -> OptionsT:
        """A `kind`, such as a method's stage, filled from the options of the same names here."""
        return kind(**{option.name: getattr(self, option.name) for option in fields(kind)})


def _identity(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _identity(each) for name, each in value.items()}
    return value.identity() if isinstance(value, Options) else value
