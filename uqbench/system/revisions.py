"""The versions of the code behind a result, which decide whether a stored one is still current."""

from uqbench.system.code_hash import Code, hash_user_code

# Raise a module's number when an edit changes what a stored config gives. It counts for the classes
# that the module defines and for their subclasses, so name each module whose results have changed.
# `uqbench.engine.prepared` stands for frozen features. Stored runs hold these names, so they stay.
TRAINING = "uqbench.engine.context"  # stands for all training
EVALUATION = "uqbench.pipeline.runner"  # stands for every run's predictions and metrics
REVISIONS = {
    "uqbench.backbones.cnn": 2,
    "uqbench.backbones.custom": 2,
    "uqbench.backbones.pretrained": 1,
    "uqbench.backbones.resnet": 2,
    "uqbench.backbones.text": 2,
    "uqbench.methods.boosting": 1,
    "uqbench.methods.ddu": 1,
    "uqbench.methods.hetnet": 1,
    "uqbench.methods.laplace": 1,
    "uqbench.methods.logistic": 1,
    "uqbench.methods.regression.boosting": 1,
    "uqbench.methods.sklearn": 1,
    "uqbench.methods.temperature": 1,
    EVALUATION: 1,
    "uqbench.posthoc.unfamiliarity": 1,
}


def code_versions(*roots: Code) -> dict[str, str]:
    """Return our revisions and the hashes of a user's code, for classes, functions and modules."""
    modules = {root for root in roots if isinstance(root, str)}
    modules |= {base.__module__ for root in roots for base in getattr(root, "__mro__", ())}
    ours = {name: f"revision {REVISIONS[name]}" for name in modules & REVISIONS.keys()}
    return dict(sorted((ours | hash_user_code(roots)).items()))
