"""The usual OOD scores, by scikit-learn, on the very features of a run with held-out classes.

It takes the run's overrides, and prints the AUROC of each score as JSON.
"""

import json
import shlex
import sys

import numpy as np
import torch
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from uqbench.api.jobs import job_from
from uqbench.engine.image_features import image_features
from uqbench.selection.portfolio import with_all_rows


def mahalanobis(train: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the distance to the nearest class, of unit features, with one shrunk covariance."""
    train, new = normalize(train), normalize(new)
    classes, indices = np.unique(labels, return_inverse=True)
    means = np.stack([train[labels == label].mean(0) for label in classes])
    covariance = LedoitWolf(store_precision=False).fit(train - means[indices]).covariance_
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    new = new @ whitening
    return np.min([np.linalg.norm(new - mean, axis=1) for mean in means @ whitening], axis=0)


def main() -> None:
    job = with_all_rows(job_from(shlex.split(sys.argv[1]))).with_options({"evaluate": "test"})
    backbone, data = job.experiment.backbone, job.experiment.data()
    splits = [data.splits[name] for name in ("train", "test", "ood_holdout")]
    train, test, held_out = (
        image_features(backbone, data, split, "", job.cache, torch.device("cpu"))[
            "features"
        ].numpy()
        for split in splits
    )
    labels, new = splits[0].labels, np.concatenate([test, held_out])
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.03, max_iter=1000))
    scores = {
        "largest_logit_near": -head.fit(train, labels).decision_function(new).max(1),
        "mahalanobis_near": mahalanobis(train, labels, new),
    }
    is_held_out = np.arange(len(new)) >= len(test)
    print(json.dumps({name: roc_auc_score(is_held_out, score) for name, score in scores.items()}))


if __name__ == "__main__":
    main()
