"""Splits as the network sees them: scaled, or passed once through a frozen stem."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn

from uqbench.core.data import Data, Preprocessing, Split, Task
from uqbench.core.network import Backbone
from uqbench.core.roles import Role
from uqbench.engine.batches import Batches, Scaling
from uqbench.engine.cache import Cache, Entry
from uqbench.engine.devices import clock
from uqbench.engine.keys import stem_key
from uqbench.system.terminal import say


class PreparedData:
    def __init__(self, data: Data, backbone: Backbone, cache: Cache, device: torch.device) -> None:
        self.data, self.backbone, self.cache, self.device = data, backbone, cache, device
        self.scaling = Scaling(data.preprocessing, device)
        self.unscaled = Scaling(Preprocessing(), device)
        self.remarks = backbone.inspect(data)
        self.stem = backbone.stem(data.task, with_weights=True)
        self.task = task_behind(self.stem, data.task)
        if self.stem is not None:
            self.stem.to(device)
        self.stem_seconds: dict[str, float] = {}  # what each split's features first cost

    @cached_property
    def seen(self) -> dict[str, Batches]:
        """The splits that a method may see."""
        return {name: self.batches(name, split) for name, split in self.data.seen.items()}

    def batches(self, name: str, split: Split) -> Batches:
        if self.stem is None:
            augmentation = self.data.augmentation if split.role is Role.TRAIN else None
            return Batches.of(split, self.scaling, augmentation)
        stem = self.stem

        def compute() -> Entry:
            say(f"Computing the frozen features of {name} ({len(split):,} inputs).")
            return timed_features(stem, Batches.of(split, self.scaling), self.task.input_shape[0])

        key = stem_key(self.cache, self.backbone, self.data, split)
        entry, _ = self.cache.get("stems", key, compute)
        self.stem_seconds[name] = entry["seconds"]
        return Batches.of(replace(split, inputs=entry["features"].numpy()), self.unscaled)


def task_behind(stem: nn.Module | None, task: Task) -> Task:
    """The task that remains for the network. Puts the stem in eval mode for good."""
    if stem is None:
        return task
    with torch.no_grad():
        output = stem.eval().requires_grad_(False)(torch.zeros(1, *task.input_shape))
    return replace(task, input_shape=tuple(output.shape[1:]), modality="vector", bins=None)


@torch.no_grad()
def timed_features(encoder: nn.Module, batches: Batches, width: int) -> Entry:
    device = batches.labels.device
    started = clock(device)
    features: Tensor = torch.empty(len(batches), width, device=device)
    done = 0
    for inputs, _ in batches.ordered():
        features[done : done + len(inputs)] = encoder(inputs)
        done += len(inputs)
    return {"features": features.cpu(), "seconds": clock(device) - started}
