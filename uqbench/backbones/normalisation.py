"""Check that a user's trained network gets its inputs on the scale that it was trained on."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from uqbench.core.data import Data
from uqbench.core.network import Network
from uqbench.system.errors import UserError
from uqbench.system.notice import Notice

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_MAX_SAMPLE_VALUES = 2**20
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 16, 256
_BATCH_SIZE = 16
_Z_THRESHOLD = 3  # for McNemar's test
_MIN_SHARE_OF_ERRORS = 0.25  # a network that knows little gains less than this by chance


@torch.no_grad()
def require_training_scale(network: Network, data: Data) -> None:
    """Refuse a network that is clearly more accurate on training inputs of another scale."""
    train = data.splits["train"]
    affordable = _MAX_SAMPLE_VALUES // math.prod(data.task.input_shape)
    size = min(max(affordable, _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE)
    sample = train.take(np.random.default_rng(0).permutation(len(train))[:size])
    raw, labels = torch.tensor(sample.inputs).float(), torch.tensor(sample.labels)
    inputs = _normalised(raw, data.preprocessing.offset, data.preprocessing.scale)

    def is_correct(inputs: Tensor) -> Tensor:
        logits = torch.cat([network.eval()(batch) for batch in inputs.split(_BATCH_SIZE)])
        return logits.argmax(1) == labels

    baseline = is_correct(inputs)
    n_errors = int((~baseline).sum())
    if n_errors < _Z_THRESHOLD**2:  # even mending all of them would not be significant
        return
    trials = {
        options: is_correct(rescaled)
        for options, rescaled in _other_scales(raw, inputs, data).items()
    }
    if not trials:
        return
    options, best = max(trials.items(), key=lambda trial: int(trial[1].sum()))
    gained, lost = int((best & ~baseline).sum()), int((baseline & ~best).sum())
    by_chance = _Z_THRESHOLD * math.sqrt(gained + lost)
    if gained - lost > max(by_chance, _MIN_SHARE_OF_ERRORS * n_errors):
        raise UserError(
            f"Your network expects its inputs on another scale. On {len(labels)} training examples "
            f"its accuracy is {baseline.float().mean():.2f}, and {best.float().mean():.2f} with "
            f"{options}. Set the scale of its training, or backbone.mean=0 to keep this one."
        )


def unnormalised_library_warning(network: Network) -> Notice | None:
    """Return a warning if a network is from a library whose models expect ImageNet's scale."""
    packages = {type(module).__module__.partition(".")[0] for module in network.modules()}
    libraries = packages & {"timm", "torchvision", "transformers"}
    if not libraries:
        return None
    return Notice(
        "unnormalised_inputs",
        "Your network gets its inputs without normalisation, but those of {library} are mostly "
        "trained with ImageNet's: {options}. If it was trained without, say so with "
        "backbone.mean=0.",
        library=min(libraries),
        options=_as_options(IMAGENET_MEAN, IMAGENET_STD),
    )


def _other_scales(raw: Tensor, inputs: Tensor, data: Data) -> dict[str, Tensor]:
    """Return the inputs on each other common scale, by the options that would choose it."""
    if any(data.preprocessing.offset):
        return {"dataset.standardise=false": raw}
    if data.modality != "image":
        return {}
    scales: list[tuple[Sequence[float], Sequence[float]]] = [
        (inputs.mean((0, 2, 3)).tolist(), inputs.std((0, 2, 3)).tolist()),
        ([0.5], [0.5]),  # from -1 to 1
        ([0.0], [1 / 255]),  # from 0 to 255
    ]
    if inputs.shape[1] == 3:
        scales.append((IMAGENET_MEAN, IMAGENET_STD))
    return {_as_options(mean, std): _normalised(inputs, mean, std) for mean, std in scales}


def _as_options(mean: Sequence[float], std: Sequence[float]) -> str:
    means = ",".join(f"{value:.3g}" for value in mean)
    stds = ",".join(f"{value:.3g}" for value in std)
    return f"'backbone.mean=[{means}]' 'backbone.std=[{stds}]'"


def _normalised(inputs: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    by_channel = (-1,) + (1,) * (inputs.ndim - 2)
    return (inputs - torch.tensor(mean).view(by_channel)) / torch.tensor(std).view(by_channel)
