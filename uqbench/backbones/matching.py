"""Find a network's weights among a checkpoint's tensors, under whatever prefix they stand."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from uqbench.core.network import Remarks
from uqbench.system.errors import UserError
from uqbench.system.wording import listed

_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # of DataParallel and torch.compile
_USUAL_PLACES = ("state_dict.", "model_state_dict.", "model.")
_BESIDE = re.compile(r"criterion|loss|metric|acc|n_averaged|optim|sched|scaler|rng|epoch|step|best")
_OPTIONAL = "num_batches_tracked"


class Match(NamedTuple):
    state: dict[str, Tensor]
    remarks: Remarks


def match_weights(
    tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor], file: str, network: str
) -> Match:
    given = {_WRAPPER.sub("", name): tensor for name, tensor in tensors.items()}
    names = _bare_names(wanted, given)
    needed = {bare: wanted[name] for name, bare in names.items() if not name.endswith(_OPTIONAL)}

    def faults(prefix: str) -> list[str]:
        return [
            f"{name} is missing"
            if (found := given.get(prefix + name)) is None
            else f"{name} is {tuple(found.shape)} there and {tuple(tensor.shape)} here"
            for name, tensor in needed.items()
            if prefix + name not in given or given[prefix + name].shape != tensor.shape
        ]

    prefixes = sorted(_prefixes(needed, given) or [""], key=lambda p: (len(faults(p)), _rank(p)))
    prefix, fix = prefixes[0], "Check backbone.network and backbone.args."
    if wrong := faults(prefix):
        raise UserError(
            f"{file} does not fit {network}: {'; '.join(wrong[:3])}"
            f"{f', and so for {len(wrong) - 3:,} more' * (len(wrong) > 3)}. The file has "
            f"{listed(tensors, 5)}. {fix}"
        )
    state = {name: given.get(prefix + bare, wanted[name]) for name, bare in names.items()}
    if broken := [name for name, tensor in state.items() if not _is_usable(tensor)]:
        raise UserError(f"{file} has NaN, or no plain values, in {listed(broken, 3)}.")

    copies = tuple(other for other in prefixes[1:] if not faults(other))
    used = {prefix + bare for bare in names.values()}
    rest = [name for name in given if name not in used and not name.startswith(copies)]
    # What stands among the weights may be a layer that this network lacks.
    among = [name.removeprefix(prefix) for name in rest if name.startswith(prefix)]
    among = [n for n in among if not (_BESIDE.search(_top(n).lower()) or n.endswith(_OPTIONAL))]
    tops = set(map(_top, needed))
    if inside := [name for name in among if _top(name) in tops or _top(name).isdecimal()]:
        raise UserError(f"{file} does not fit {network}, which lacks {listed(inside, 5)}. {fix}")

    notes, warnings = [], []
    if prefix or rest:
        place = f" under {prefix.removesuffix('.')}" if prefix else ""
        left_out = f", and left out {listed(rest, 5)}" if rest else ""
        notes.append(f"Read the weights{place} in {file}{left_out}.")
    if copies:
        notes.append(f"{file} also has weights that fit under {listed(c[:-1] for c in copies)}.")
    if among:
        warnings.append(
            f"{file} has weights that {network} has no layer for: {listed(among, 5)}. If they took "
            f"part in its predictions, this is another network. {fix}"
        )
    return Match(state, Remarks(tuple(notes), tuple(warnings)))


def _bare_names(wanted: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> dict[str, str]:
    """Without the prefix of a wrapper that only the network has."""
    names = {name: _WRAPPER.sub("", name) for name in wanted}
    while not _prefixes(dict.fromkeys(names.values()), given):
        if len(set(map(_top, names.values()))) != 1 or not all("." in n for n in names.values()):
            return {name: _WRAPPER.sub("", name) for name in wanted}
        names = {name: bare.partition(".")[2] for name, bare in names.items()}
    return names


def _prefixes(needed: Mapping[str, object], given: Mapping[str, Tensor]) -> list[str]:
    """Under which the network's first or last tensor stands."""
    ends = [*needed][:1] + [*needed][-1:]
    found = (n.removesuffix(end) for end in ends for n in given if f".{n}".endswith(f".{end}"))
    return list(dict.fromkeys(found))


def _rank(prefix: str) -> tuple[bool, int]:
    """Averaged weights and a teacher's come last, and the usual places first."""
    usual = [place for place, name in enumerate(_USUAL_PLACES) if prefix.startswith(name)]
    is_second = bool(re.search("ema|swa|teacher", prefix.lower()))
    return is_second, min(usual, default=len(_USUAL_PLACES))


def _top(name: str) -> str:
    return name.partition(".")[0]


def _is_usable(tensor: Tensor) -> bool:
    is_plain = not (
        tensor.is_meta or tensor.is_sparse or tensor.is_quantized or tensor.is_complex()
    )
    return is_plain and not tensor.isnan().any()
