"""cleanlab's ranking and count of wrong labels, from the labels and probs of an .npz file."""

import json
import sys

import numpy as np
from cleanlab.count import num_label_issues
from cleanlab.rank import get_label_quality_scores

if __name__ == "__main__":
    with np.load(sys.argv[1]) as given:
        labels, probs = given["labels"], given["probs"]
    suspicion = 1 - get_label_quality_scores(labels, probs)
    count = int(num_label_issues(labels, probs))
    print(json.dumps({"suspicion": suspicion.tolist(), "count": count}))
