"""Picks the backbone for a user's images, by a quick trial on a sample of the training rows.

Each candidate's features are judged by a linear head out of fold. They stay in the cache, so the
sample is not encoded again for the model.
"""

import math
import time
import zlib
from dataclasses import dataclass, field, replace
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from uqbench.backbones.frozen import Frozen, MissingWeightsError
from uqbench.backbones.padding import Padding, is_padded
from uqbench.core.data import Data, Split
from uqbench.core.learner import Examples
from uqbench.core.network import Backbone
from uqbench.core.one_standard_error import within_one_standard_error
from uqbench.core.roles import Role
from uqbench.core.splitting import cross_fitting_folds
from uqbench.engine import devices
from uqbench.engine.fit import fit
from uqbench.engine.image_features import FeaturesEntry, image_features
from uqbench.engine.prepared import PreparedData
from uqbench.methods.linear_heads import ShrunkAnalysis
from uqbench.methods.softmax import Softmax
from uqbench.metrics.outputs import ClassificationOutputs
from uqbench.pipeline.job import Job
from uqbench.system.notice import Notice

DINOV2, CONVNEXT = "vit_small_patch14_dinov2.lvd142m", "convnext_tiny.fb_in22k"
_SMALL_SIZE = 112
_LARGE_SIZE = 182  # 196 takes a sixth longer, for an NLL that is about 2% lower
_CANDIDATES = (  # each encoder's size, from the cheapest candidate on
    {DINOV2: _SMALL_SIZE},
    {DINOV2: _SMALL_SIZE, CONVNEXT: 160},
    {DINOV2: _LARGE_SIZE},
    {DINOV2: _LARGE_SIZE, CONVNEXT: 160},
)
_DINOV2_BLOCKS = (384,) * 4  # its class token, and its mean patch token at three depths

_MIN_SIDE = 16  # smaller images hold nothing that an encoder of photos would know
_MAX_SCRATCH_PIXELS = 64 * 64  # of the grey images that a network from scratch is tried on
_PIXEL_RANGE = (-0.01, 1.01)

_FOLDS = 5
_SAMPLE_SHARE, _MIN_SAMPLE, _MAX_SAMPLE = 0.1, 250, 1000
_MIN_SAMPLE_PER_CLASS = 8
_MIN_PADDED_SHARE = 0.1
_TARGET_CLASSES = 4
_ENCODING_SHARE = 0.7  # of a time limit

_MAX_SCRATCH_ROWS, _MAX_SCRATCH_STEPS = 10_000, 600
_LEARNING_EXPONENT = 0.25  # a head's NLL falls about as this power of its training rows


class Pick(NamedTuple):
    """The backbone for some images, and what the user is told of it."""

    backbone: Backbone
    reason: Notice
    warnings: tuple[Notice, ...] = ()


class _Tried(NamedTuple):
    backbone: Frozen
    losses: np.ndarray  # [N], the NLL of each row of the sample

    @property
    def nll(self) -> float:
        return float(self.losses.mean())


def suits_encoders(data: Data) -> bool:
    """Tell whether the inputs are grey or colour pixels from 0 to 1, in images of some size."""
    if data.modality != "image":
        return False
    channels, *sides = data.task.input_shape
    if channels not in (1, 3) or min(sides) < _MIN_SIDE:
        return False
    images, preprocessing = data.splits["train"].inputs[:_MIN_SAMPLE], data.preprocessing
    extremes = np.array([[images.min()], [images.max()]], float)
    pixels = (extremes - preprocessing.offset) / preprocessing.scale
    return bool(_PIXEL_RANGE[0] <= pixels.min() and pixels.max() <= _PIXEL_RANGE[1])


def pick_backbone(job: Job, network: Backbone, deadline: float | None = None) -> Pick:
    """Return the cheapest frozen encoders that are about as good as any, or else `network`.

    Encoders that could not encode all rows well before the `deadline` are not tried.
    """
    device = devices.choose_device(job.hardware.device)
    with devices.set_up(device, job.hardware.threads):
        data = job.experiment.data()
        n_rows = len(data.splits["train"])
        n_sampled = min(max(round(_SAMPLE_SHARE * n_rows), _MIN_SAMPLE), _MAX_SAMPLE)
        data = _with_few_classes(_as_classes(data), n_sampled // _MIN_SAMPLE_PER_CLASS)
        trial = _Trial(job, data, _sample(data.splits["train"], n_sampled), device)
        try:
            tried = trial.try_encoders(deadline, n_rows)
        except MissingWeightsError as error:
            text = "It trains a network from scratch, since the pretrained encoders are missing."
            return Pick(network, Notice("picked_network", text), (_about_missing(error),))
        # The dearest candidate takes four times as long as the cheapest, for every later image too.
        is_good = within_one_standard_error(np.stack([candidate.losses for candidate in tried]))
        best = tried.pop(int(is_good.argmax()))
        warnings = tuple(trial.warnings)

        channels, height, width = data.task.input_shape
        if channels == 1 and height * width <= _MAX_SCRATCH_PIXELS:
            network_nll, encoders_nll = trial.against_network(network, best)
            if network_nll < encoders_nll:
                return Pick(network, _about_network(network_nll, encoders_nll), warnings)
    return Pick(best.backbone, _about_encoders(best, tried, len(trial.sample)), warnings)


@dataclass(frozen=True)
class _Trial:
    job: Job
    data: Data
    sample: Split
    device: torch.device
    warnings: list[Notice] = field(default_factory=list)

    def try_encoders(self, deadline: float | None, n_rows: int) -> list[_Tried]:
        """Try each candidate that has its weights, and could encode `n_rows` in time."""
        small = self._frozen({DINOV2: _SMALL_SIZE})
        cost_of_small = self._features(small, self.sample)["seconds"] / len(self.sample)
        padding, small_features = self._best_padding(small)
        seconds_left = math.inf if deadline is None else deadline - time.monotonic()
        affordable = _ENCODING_SHARE * seconds_left / n_rows

        def features_of(name: str, size: int) -> Tensor:
            if (name, size) == (DINOV2, _SMALL_SIZE):
                return small_features
            return self._features(self._frozen({name: size}, padding), self.sample)["features"]

        tried: list[_Tried] = []
        for sizes in _CANDIDATES:
            # At one size, the two encoders take about equally long.
            cost = cost_of_small * sum((size / _SMALL_SIZE) ** 2 for size in sizes.values())
            if tried and (cost > affordable or (self.warnings and CONVNEXT in sizes)):
                continue
            try:
                features = torch.cat([features_of(*part) for part in sizes.items()], dim=1)
            except MissingWeightsError as error:
                self.warnings.append(_about_missing(error))
                continue
            tried.append(_Tried(self._frozen(sizes, padding), self._losses(features)))
        return tried

    def _best_padding(self, backbone: Frozen) -> tuple[Padding, Tensor]:
        """Return the best way to treat the bars around photos, and the sample's features then."""
        kept = self._features(backbone, self.sample)["features"]
        has_bars = is_padded(self.sample.inputs)
        if has_bars.mean() < _MIN_PADDED_SHARE:
            return "keep", kept
        padded, variants = self.sample.take(has_bars), {}
        for padding in get_args(Padding):
            variants[padding] = kept.clone()
            changed = self._features(replace(backbone, padding=padding), padded)
            variants[padding][has_bars] = changed["features"]
        return min(variants.items(), key=lambda variant: self._losses(variant[1]).mean())

    def against_network(self, network: Backbone, best: _Tried) -> tuple[float, float]:
        """Return the NLL of a short training, and what the encoders may reach on as many rows."""
        experiment, train = self.job.experiment, self.data.splits["train"]
        fold = cross_fitting_folds(train, _FOLDS)[-1]
        rows = np.sort(np.random.default_rng(0).permutation(fold.train)[:_MAX_SCRATCH_ROWS])
        prepared = PreparedData(self.data, network, self.job.cache, self.device).training_on(rows)
        trainer = replace(experiment.trainer, max_steps=_MAX_SCRATCH_STEPS)
        method = Softmax(name="softmax", ood_score="entropy")
        scored = replace(train.take(fold.scored), role=Role.VAL)
        outputs = fit(method, prepared, trainer, experiment.seed).predict([("trial", scored)])[
            "trial"
        ]
        assert isinstance(outputs, ClassificationOutputs)
        nll = -outputs.log_probs[np.arange(len(scored)), scored.labels].mean()
        share_of_rows = min(len(self.sample) * (1 - 1 / _FOLDS) / len(rows), 1)
        return float(nll), best.nll * share_of_rows**_LEARNING_EXPONENT

    def _frozen(self, sizes: dict[str, int], padding: Padding = "keep") -> Frozen:
        return Frozen(
            name="frozen",
            encoders=tuple(sizes),
            size=tuple(sizes.values()),
            standardised=False,
            padding=padding,
            middle_layers=True,
            precision=self.job.experiment.trainer.precision,
        )

    def _features(self, backbone: Frozen, split: Split) -> FeaturesEntry:
        return image_features(backbone, self.data, split, "", self.job.cache, self.device)

    def _losses(self, features: Tensor) -> np.ndarray:
        """Return each row's NLL out of fold, under a linear head on the sample's features."""
        labels, n_classes = self.sample.labels, self.data.task.n_classes
        further_width = features.shape[1] - sum(_DINOV2_BLOCKS)
        task = replace(
            self.data.task,
            input_shape=(features.shape[1],),
            modality="vector",
            feature_blocks=(*_DINOV2_BLOCKS, further_width) if further_width else _DINOV2_BLOCKS,
            # These only decide which classes are too small to be stored, and nothing is stored.
            class_counts=(len(labels),) * n_classes,
        )
        folds = cross_fitting_folds(self.sample, _FOLDS)
        logits = ShrunkAnalysis().learn(Examples(features.numpy(), labels), folds, task, 0).outputs
        scored_labels = labels[np.concatenate([fold.scored for fold in folds])]
        return cross_entropy(logits, torch.from_numpy(scored_labels), reduction="none").numpy()


def _as_classes(data: Data) -> Data:
    """Return the data with only training rows, and with a numeric target cut into classes."""
    train = replace(data.splits["train"], soft_labels=None, votes=None)
    if data.target_name is not None:
        edges = np.quantile(train.labels, np.linspace(0, 1, _TARGET_CLASSES + 1)[1:-1])
        train = replace(train, labels=np.searchsorted(edges, train.labels))
        data = replace(data, target_name=None, class_names=tuple(map(str, range(_TARGET_CLASSES))))
    return replace(data, splits={"train": train, "val": train.take(slice(0))}, out_of_fold=())


def _with_few_classes(data: Data, count: int) -> Data:
    """Keep only `count` classes, so that a sample has several rows of each to learn from."""
    if len(data.class_names) <= count:
        return data
    hashes = [zlib.crc32(name.encode(errors="replace")) for name in data.class_names]
    kept = np.sort(np.argsort(hashes, kind="stable")[:count])
    train = data.splits["train"]
    train = train.take(np.flatnonzero(np.isin(train.labels, kept)))
    train = replace(train, labels=np.searchsorted(kept, train.labels))
    names = tuple(data.class_names[index] for index in kept)
    return replace(data, splits=data.splits | {"train": train}, class_names=names)


def _sample(train: Split, size: int) -> Split:
    """Draw rows by a hash of their pixels, so that a folder that grows keeps most of its sample."""
    hashes = [zlib.crc32(image.tobytes()) for image in train.inputs]
    return train.take(np.sort(np.argsort(hashes, kind="stable")[:size]))


def _about_encoders(best: _Tried, others: list[_Tried], n_rows: int) -> Notice:
    text = "It reads the images with {encoders}, frozen."
    if others:
        text += (
            " In a trial on {n_rows:counted training image}, that had an NLL of {nll:.2f}, and "
            "the other choices had {others:in words}."
        )
    if any(other.nll < best.nll for other in others):
        text += " The lower figures are of slower encoders, and may be luck."
    return Notice(
        "picked_encoders",
        text,
        encoders=best.backbone.title,
        n_rows=n_rows,
        nll=best.nll,
        others=[f"{tried.nll:.2f}" for tried in others],
    )


def _about_missing(error: MissingWeightsError) -> Notice:
    text = "{error} Until then, the model does without this encoder, and may be far worse."
    return Notice("missing_encoder", text, error=str(error))


def _about_network(network_nll: float, encoders_nll: float) -> Notice:
    return Notice(
        "picked_network",
        "It trains a small network from scratch. In a trial, that had an NLL of {network:.2f}, "
        "and pretrained encoders would reach about {encoders:.2f}.",
        network=network_nll,
        encoders=encoders_nll,
    )
