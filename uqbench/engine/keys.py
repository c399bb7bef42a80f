"""The names under which trained networks and frozen features are cached."""

from uqbench.core.data import Data
from uqbench.core.learner import Learner
from uqbench.core.network import Backbone
from uqbench.core.stage import Stage, Trainer
from uqbench.system.fingerprint import digest
from uqbench.system.revisions import code_versions

_TRAINING, _FEATURES = "uqbench.engine.context", "uqbench.engine.prepared"


def network_key(
    stage: Stage, parent: str | None, backbone: Backbone, data: Data, trainer: Trainer, seed: int
) -> str:
    code = code_versions(_TRAINING, type(stage), type(backbone), *backbone.outside_code())
    start, settings = (stage.identity(), parent), (data.training_fingerprint, trainer.identity())
    return digest(start, backbone.cache_identity(), backbone.fingerprint(), settings, seed, code)


def learner_key(learner: Learner, backbone: Backbone, data: Data, seed: int) -> str:
    """Of the backbone, only a stem shapes what a learner sees."""
    stem = [backbone] if backbone.has_stem else []
    code = code_versions(_TRAINING, *map(type, [learner, *stem]))
    inputs = data.training_fingerprint, [(each.identity(), each.fingerprint()) for each in stem]
    return digest(learner.identity(), inputs, seed, code)


def stem_key(backbone: Backbone, data: Data) -> str:
    scaling = data.preprocessing.offset, data.preprocessing.scale, data.task.input_shape
    code = code_versions(_FEATURES, type(backbone))
    return digest(backbone.cache_identity(), backbone.fingerprint(), scaling, code)


def text_key(backbone: Backbone, content: object) -> str:
    return digest(content, code_versions(_FEATURES, type(backbone)))
