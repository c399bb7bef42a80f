"""The keys of the cache. Each is a hash of everything that its entry depends on."""

from collections.abc import Sequence

from uqbench.core.data import Data
from uqbench.core.learner import Learner
from uqbench.core.network import Backbone
from uqbench.core.splitting import Fold
from uqbench.core.stage import Stage, Trainer
from uqbench.system.fingerprint import digest, digest_array
from uqbench.system.revisions import TRAINING, code_versions

_FROZEN_FEATURES = "uqbench.engine.prepared"  # the name of their revision


def network_key(
    stage: Stage, start: str | None, backbone: Backbone, data: Data, trainer: Trainer, seed: int
) -> str:
    """Return the key of a trained stage. `start` is that of the stage that it continues."""
    return digest(
        (stage.identity(), start),
        backbone.cache_identity(),
        backbone.fingerprint(),
        (data.training_fingerprint, trainer.identity()),
        seed,
        code_versions(TRAINING, type(stage), type(backbone), *backbone.outside_code()),
    )


def learner_key(
    learner: Learner, folds: Sequence[Fold], backbone: Backbone, data: Data, seed: int
) -> str:
    """Return the key of what a learner has learned on these folds."""
    code = code_versions(TRAINING, type(learner), *learner.outside_code())
    key = digest(learner.identity(), _digest_inputs(folds, backbone, data), seed, code)
    if learner.reads_originals:
        return digest(key, data.raw_fingerprint(data.seen.values()))
    return key


def unfamiliarity_key(folds: Sequence[Fold], backbone: Backbone, data: Data) -> str:
    """Return the key of the training rows' out-of-fold unfamiliarity."""
    code = code_versions(_FROZEN_FEATURES, "uqbench.posthoc.unfamiliarity")
    return digest(_digest_inputs(folds, backbone, data), data.one_hot, code)


def stem_key(backbone: Backbone, data: Data, is_bfloat16: bool) -> str:
    """Return the key of a frozen stem's features, which all data sets of one scale share."""
    scaling = data.preprocessing.offset, data.preprocessing.scale, data.task.input_shape
    code = code_versions(_FROZEN_FEATURES, type(backbone))
    key = digest(backbone.cache_identity(), backbone.fingerprint(), scaling, code)
    return digest(key, "bf16") if is_bfloat16 else key


def encoder_key(backbone: Backbone, encoder: object) -> str:
    """Return the key of an encoder by its identity, or of its embeddings by its checksum."""
    return digest(encoder, code_versions(_FROZEN_FEATURES, type(backbone)))


def _digest_inputs(folds: Sequence[Fold], backbone: Backbone, data: Data) -> str:
    """Return a hash of the folds' input vectors, which no part of a backbone but a stem shapes."""
    rows = [digest_array(indices) for fold in folds for indices in fold]
    if not backbone.has_stem:
        return digest(data.training_fingerprint, rows)
    stem = backbone.identity(), backbone.fingerprint(), code_versions(type(backbone))
    return digest(data.training_fingerprint, rows, stem)
