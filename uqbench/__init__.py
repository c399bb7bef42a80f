"""A benchmark for uncertainty methods. The names in `__all__` are the public API."""

import typing as _typing

__all__ = [
    "Batch",
    "Blueprint",
    "Calibrator",
    "Classifier",
    "Context",
    "Forecast",
    "Method",
    "Metric",
    "Network",
    "Prediction",
    "Predictor",
    "Progress",
    "Regressor",
    "Score",
    "Stage",
    "Task",
    "Trainer",
    "UserError",
    "check_method",
    "choose",
    "compare",
    "export",
    "load",
    "pick",
    "report",
    "run",
    "score",
    "wrap",
]

# Type checkers and editors read the imports. At run time they wait for first use, as torch is slow.
if _typing.TYPE_CHECKING:
    from uqbench.api.commands import compare, export, report, score
    from uqbench.api.conformance import check_method
    from uqbench.api.estimators import Classifier, Regressor
    from uqbench.api.labelling import pick
    from uqbench.api.running import choose, run
    from uqbench.api.wrapping import wrap
    from uqbench.core.data import Task
    from uqbench.core.forecast import Forecast
    from uqbench.core.method import Blueprint, Context, Method, Predictor
    from uqbench.core.network import Network
    from uqbench.core.posthoc import Calibrator, Score
    from uqbench.core.prediction import Prediction
    from uqbench.core.stage import Batch, Progress, Stage, Trainer
    from uqbench.metrics.custom import Metric
    from uqbench.serve.loading import load
    from uqbench.system.errors import UserError
else:
    from uqbench.system.exports import lazy_exports

    __getattr__ = lazy_exports(
        __name__,
        Batch="core.stage",
        Blueprint="core.method",
        Calibrator="core.posthoc",
        Classifier="api.estimators",
        Context="core.method",
        Forecast="core.forecast",
        Method="core.method",
        Metric="metrics.custom",
        Network="core.network",
        Prediction="core.prediction",
        Predictor="core.method",
        Progress="core.stage",
        Regressor="api.estimators",
        Score="core.posthoc",
        Stage="core.stage",
        Task="core.data",
        Trainer="core.stage",
        UserError="system.errors",
        check_method="api.conformance",
        choose="api.running",
        compare="api.commands",
        export="api.commands",
        load="serve.loading",
        pick="api.labelling",
        report="api.commands",
        run="api.running",
        score="api.commands",
        wrap="api.wrapping",
    )


def __dir__() -> list[str]:
    return __all__
