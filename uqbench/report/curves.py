"""What the report's figures draw for one row, read from its runs."""

from dataclasses import dataclass

import numpy as np

from uqbench.core.roles import Role, shift_of
from uqbench.figures import embedded
from uqbench.metrics.calibration import Reliability
from uqbench.metrics.ranking import Ranking, risk_coverage
from uqbench.report.grouping import Entry
from uqbench.report.metrics import auroc_on
from uqbench.report.runs import Run
from uqbench.results.privacy import shows_examples

FALSE_ALARMS = np.linspace(0, 1, 60) ** 2  # finer where an ROC curve bends
COVERAGES = np.linspace(0.02, 1, 50)
_POINTS = 250
_IMAGES = 8


@dataclass(frozen=True, eq=False)
class Curves:
    reliability: Reliability  # of all seeds' predictions together
    risk: np.ndarray  # at COVERAGES; this and the next two are means over seeds
    roc: dict[str, np.ndarray]  # at FALSE_ALARMS, by OOD split
    shift: dict[tuple[str, str], list[float]]  # by corruption and metric, from level 0
    # The rest are of the first seed, since each network's scores have a scale of their own.
    scores: dict[str, np.ndarray]  # by split
    images: list[tuple[str, str, str]]  # picture, true class, predicted class
    texts: list[tuple[str, str, str]]  # the same, with a text for the picture
    plane: str | None
    band: str | None  # over a single input
    against_truth: np.ndarray | None  # [2, N] some targets, and their predicted means


def read_curves(entry: Entry) -> Curves:
    first, score = entry.first, entry.first.record.ood_score
    ood_splits = [s for s in first.record.ood_splits if entry.has(auroc_on(s))]
    known, evaluated = [run.plotted for run in entry.runs if run.plotted], first.record.evaluate
    roc = {
        split: np.mean([_roc(run.ood_scores[evaluated], run.ood_scores[split]) for run in known], 0)
        for split in ood_splits
    }
    risks = [np.interp(COVERAGES, *risk_coverage(run.error_scores, run.losses)) for run in known]
    confidence = np.concatenate([run.confidence for run in known])
    losses = np.concatenate([run.losses for run in known])
    has_examples = shows_examples(first.config)
    arrays = first.folder.examples() if has_examples else {}
    return Curves(
        known[0].reliability(confidence, losses, first.bins),
        np.mean(risks, axis=0),
        roc,
        _shift(entry),
        {split: known[0].ood_scores[split] for split in (evaluated, *ood_splits)},
        _images(arrays, first.record.class_names) if "images" in arrays else [],
        _texts(arrays, first) if "texts" in arrays else [],
        embedded.plane_map(arrays, first.record.class_names, score) if "grid_x" in arrays else None,
        embedded.band_picture(arrays) if "line_mean" in arrays else None,
        _against_truth(first) if has_examples and first.lineup.plain.has_unit else None,
    )


def _against_truth(run: Run) -> np.ndarray:
    outputs = run.folder.predictions(run.record.evaluate, scores=())
    return np.stack([outputs.labels, outputs.arrays()["mean"]])[:, :: len(outputs) // _POINTS + 1]


def _roc(known: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    false, true = Ranking.between(known, unknown).roc()
    return np.interp(FALSE_ALARMS, np.append(0, false), np.append(0, true))


def _shift(entry: Entry) -> dict[tuple[str, str], list[float]]:
    """Over the seeds that were run with shift=true."""
    seeds = [curves for run in entry.runs if (curves := _shift_curves(run))]
    keys = seeds[0] if seeds else {}
    return {key: np.mean([curves[key] for curves in seeds], axis=0).tolist() for key in keys}


def _shift_curves(run: Run) -> dict[tuple[str, str], list[float]]:
    names = run.lineup.plain.name, run.lineup.calibration.name
    rows = [row for row in run.folder.metrics() if row.metric in names]
    clean = {row.metric: row.value for row in rows if row.split == run.record.evaluate}
    curves: dict[tuple[str, str], list[float]] = {}
    for split, _, metric, value in rows:  # stored from the mildest level on
        if Role.of(split) is Role.SHIFT:
            corruption, _ = shift_of(split)
            curves.setdefault((corruption, metric), [clean[metric]]).append(value)
    return curves


def _images(arrays: dict[str, np.ndarray], names: list[str]) -> list[tuple[str, str, str]]:
    shown = (arrays[key][:_IMAGES] for key in ("images", "image_labels", "image_probs"))
    return [
        (embedded.thumbnail(image), names[label], names[probs.argmax()])
        for image, label, probs in zip(*shown, strict=True)
    ]


def _texts(arrays: dict[str, np.ndarray], run: Run) -> list[tuple[str, str, str]]:
    outputs = run.folder.predictions(run.record.evaluate, scores=())
    return [
        (str(text), *outputs.in_words(row, run.record.class_names))
        for text, row in zip(arrays["texts"][:_IMAGES], arrays["text_rows"], strict=False)
    ]
