"""What the built-in uncertainty scores measure, for readers who meet their names in a report."""

_NEIGHBOUR = "how far an input's features lie from their k-th nearest training example"
_BOUNDARY = "how near an input's features lie to the boundaries between classes"
_CLIPPED = "how low the logits are, once large activations are clipped"
_GENERALISED = "how evenly the probabilities are spread, with stress on the small ones"
_DENSITY = "how rare an input's features are among those of the training data"

# Each phrase can follow “it measures”. Some scores have another name under `score=`.
SCORE_MEANINGS = {
    "entropy": "how evenly the probabilities are spread over the classes",
    "one_minus_max_prob": "the probability that is not on the likeliest class",
    "neg_max_logit": "how low the largest logit is",
    "energy": "how low the logits are",
    "dempster_shafer": "how low the logits are, on a scale from 0 to 1",
    "expected_entropy": "how unsure the sampled predictions are, on average",
    "mutual_information": "how much the sampled predictions disagree",
    "vacuity": "how little evidence the model has for any class",
    "logit_variance": "how much the logits vary over the plausible weights",
    "gp_variance": "how unsure a Gaussian process is at an input",
    "neg_log_density": _DENSITY,
    "density": _DENSITY,
    "neg_log_kernel": "how far an input's features lie from the nearest class's centroid",
    "mahalanobis": "how far an input's features lie from the nearest class",
    "knn_distance": _NEIGHBOUR,
    "knn": _NEIGHBOUR,
    "vim": "how far an input's features leave the main directions of the training data",
    "neg_boundary_distance": _BOUNDARY,
    "fdbd": _BOUNDARY,
    "clipped_energy": _CLIPPED,
    "react": _CLIPPED,
    "generalised_entropy": _GENERALISED,
    "gen": _GENERALISED,
    "scale": "how low the logits are, once the activations are rescaled",
    "novelty": "how far an input's features lie from every class, and how low its top logit is",
    "unfamiliarity": "how far an input lies from the training inputs",
    "spread": "how wide the forecast is",
    "aleatoric": "the part of the forecast's width that is noise in the target",
    "epistemic": "the part of the forecast's width that is the model's own doubt",
}
