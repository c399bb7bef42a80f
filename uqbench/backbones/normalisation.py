"""Whether a trained network seems to expect other inputs than it gets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqbench.core.data import Data
from uqbench.core.network import Network
from uqbench.system.errors import UserError

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_MOST_VALUES, _MOST_INPUTS, _LEAST_INPUTS = 2**20, 256, 16
_CLEAR_ERRORS = 3
_CLEAR_SHARE = 0.25  # of the errors; a network that knows little gains less on any scale by chance


@torch.no_grad()
def require_usual_inputs(network: Network, data: Data) -> None:
    """Refuses if another scale clearly raises its accuracy on some training examples."""
    train = data.splits["train"]
    count = min(max(_MOST_VALUES // math.prod(data.task.input_shape), _LEAST_INPUTS), _MOST_INPUTS)
    sample = train.take(np.random.default_rng(0).permutation(len(train))[:count])
    raw, labels = torch.tensor(sample.inputs).float(), torch.tensor(sample.labels)
    given = _normalised(raw, data.preprocessing.offset, data.preprocessing.scale)

    def hits(inputs: Tensor) -> Tensor:
        logits = torch.cat([network.eval()(part) for part in inputs.split(_LEAST_INPUTS)])
        return logits.argmax(1) == labels

    if (~(plain := hits(given))).sum() < _CLEAR_ERRORS**2:
        return
    others = {"dataset.standardise=false": raw} if any(data.preprocessing.offset) else {}
    for mean, std in _usual_pairs(given) if data.modality == "image" and not others else ():
        means, stds = (",".join(f"{value:.3g}" for value in values) for values in (mean, std))
        others[f"'backbone.mean=[{means}]' 'backbone.std=[{stds}]'"] = _normalised(given, mean, std)
    tried = {options: hits(inputs) for options, inputs in others.items()}
    options, best = max(tried.items(), key=lambda trial: int(trial[1].sum()), default=("", plain))
    gained, lost = int((best & ~plain).sum()), int((plain & ~best).sum())
    by_chance = _CLEAR_ERRORS * math.sqrt(gained + lost)  # McNemar's test
    if gained - lost > max(by_chance, _CLEAR_SHARE * int((~plain).sum())):
        raise UserError(
            f"Your network expects its inputs on another scale. On {len(labels)} training examples "
            f"its accuracy is {plain.float().mean():.2f}, and {best.float().mean():.2f} with "
            f"{options}. Set the scale of its training, or backbone.mean=0 to keep this one."
        )


def _usual_pairs(images: Tensor) -> list[Any]:
    measured = [each(images, (0, 2, 3)).tolist() for each in (torch.mean, torch.std)]
    usual = [measured, ([0.5], [0.5]), ([0.0], [1 / 255])]
    return [*usual, *[(IMAGENET_MEAN, IMAGENET_STD)] * (images.shape[1] == 3)]


def _normalised(inputs: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    by_channel = (-1, *[1] * (inputs.ndim - 2))
    return (inputs - torch.tensor(mean).view(by_channel)) / torch.tensor(std).view(by_channel)
