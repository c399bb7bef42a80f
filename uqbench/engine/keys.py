"""The names under which trained networks and frozen features are cached."""

from collections.abc import Sequence

from uqbench.core.data import Data
from uqbench.core.learner import Learner
from uqbench.core.network import Backbone
from uqbench.core.splitting import Fold
from uqbench.core.stage import Stage, Trainer
from uqbench.system.fingerprint import digest, digest_array
from uqbench.system.revisions import code_versions

_TRAINING, _FEATURES = "uqbench.engine.context", "uqbench.engine.prepared"


def network_key(
    stage: Stage, parent: str | None, backbone: Backbone, data: Data, trainer: Trainer, seed: int
) -> str:
    code = code_versions(_TRAINING, type(stage), type(backbone), *backbone.outside_code())
    start, settings = (stage.identity(), parent), (data.training_fingerprint, trainer.identity())
    return digest(start, backbone.cache_identity(), backbone.fingerprint(), settings, seed, code)


def learner_key(
    learner: Learner, folds: Sequence[Fold], backbone: Backbone, data: Data, seed: int
) -> str:
    code = code_versions(_TRAINING, type(learner), *learner.outside_code())
    key = digest(learner.identity(), _vectors(folds, backbone, data), seed, code)
    return digest(key, data.raw_fingerprint(data.seen.values())) if learner.reads_originals else key


def unfamiliarity_key(folds: Sequence[Fold], backbone: Backbone, data: Data) -> str:
    code = code_versions(_FEATURES, "uqbench.posthoc.unfamiliarity")
    return digest(_vectors(folds, backbone, data), data.one_hot, code)


def _vectors(folds: Sequence[Fold], backbone: Backbone, data: Data) -> str:
    """Of the backbone, only a stem shapes the inputs."""
    rows = [digest_array(part) for fold in folds for part in fold]
    if not backbone.has_stem:
        return digest(data.training_fingerprint, rows)
    stem = backbone.identity(), backbone.fingerprint(), code_versions(type(backbone))
    return digest(data.training_fingerprint, rows, stem)


def stem_key(backbone: Backbone, data: Data) -> str:
    scaling = data.preprocessing.offset, data.preprocessing.scale, data.task.input_shape
    code = code_versions(_FEATURES, type(backbone))
    return digest(backbone.cache_identity(), backbone.fingerprint(), scaling, code)


def text_key(backbone: Backbone, content: object) -> str:
    return digest(content, code_versions(_FEATURES, type(backbone)))
