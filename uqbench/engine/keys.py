"""The names under which trained networks and frozen features are cached."""

import torch

from uqbench.core.data import Data, Split
from uqbench.core.learner import Learner
from uqbench.core.network import Backbone
from uqbench.core.stage import Stage, Trainer
from uqbench.engine.cache import Cache
from uqbench.system import format_1
from uqbench.system.code.marks import code_marks
from uqbench.system.fingerprint import digest


def network_key(
    cache: Cache,
    stage: Stage,
    parent: str | None,
    backbone: Backbone,
    data: Data,
    trainer: Trainer,
    seed: int,
) -> str:
    kinds, outside = (type(stage), type(backbone)), backbone.outside_code()
    marks = code_marks("uqbench.engine.context", *kinds, *outside)
    start, settings = (stage.identity(), parent), (data.training_fingerprint, trainer.identity())
    if format_1.applies(marks):
        built = backbone.cache_identity(), format_1.backbone(outside, backbone.fingerprint())
        code = format_1.packages("network"), format_1.definitions(kinds), str(torch.__version__)
        key = digest(*start, built, *settings, seed, *code)
        if cache.has("networks", key) or cache.has("checkpoints", key):
            return key
    return digest(start, backbone.cache_identity(), backbone.fingerprint(), settings, seed, marks)


def learner_key(learner: Learner, backbone: Backbone, data: Data, seed: int) -> str:
    """Of the backbone, only a stem shapes what a learner sees."""
    stem = [backbone] if backbone.has_stem else []
    marks = code_marks("uqbench.engine.context", *map(type, [learner, *stem]))
    inputs = data.training_fingerprint, [(each.identity(), each.fingerprint()) for each in stem]
    return digest(learner.identity(), inputs, seed, marks)


def stem_key(backbone: Backbone, data: Data) -> str:
    scaling = data.preprocessing.offset, data.preprocessing.scale, data.task.input_shape
    marks = code_marks("uqbench.engine.prepared", type(backbone))
    return digest(backbone.cache_identity(), backbone.fingerprint(), scaling, marks)


def earlier_stem_key(backbone: Backbone, data: Data, split: Split) -> str | None:
    """Release 951dc97 cached the features of whole splits."""
    if not format_1.applies(code_marks("uqbench.engine.prepared", type(backbone))):
        return None
    scaling = data.preprocessing.offset, data.preprocessing.scale
    content = (backbone.cache_identity(), backbone.fingerprint()), split.fingerprint, scaling
    return digest(*content, format_1.packages("stem"))


def text_key(backbone: Backbone, content: object) -> str:
    return digest(content, code_marks("uqbench.engine.prepared", type(backbone)))
