"""Turns a command's overrides into a request for each job. Nothing here imports torch."""

import copy
import secrets
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import yaml

from uqbench.config.composer import Composer
from uqbench.config.implied import IMPLYING
from uqbench.config.mistakes import no_effect
from uqbench.config.overrides import key_of
from uqbench.config.suites import as_override, read_suite
from uqbench.core.launcher import Launcher
from uqbench.core.options import MOST_FOLDS, Config
from uqbench.results.store import Store
from uqbench.system.errors import UserError
from uqbench.system.user_code import code_folders

# These say where a job runs, and so are no part of the command that reproduces it.
_PLACEMENT = ("output_dir=", "force=", "workers=", "wandb.", "hydra.", "hydra/", "+hydra.")


@dataclass(frozen=True)
class Objects:
    """What a Python caller hands over in place of files."""

    data: object = None  # a DataFrame, or arrays by name
    classes: Mapping[str, type] = field(default_factory=dict)  # by `_target_`
    config_dir: Path | None = None  # holds a YAML file for each class


@dataclass(frozen=True)
class Request:
    """One job as it was asked for: its composed config, not yet checked, and its command."""

    config: Config
    overrides: tuple[str, ...] = ()
    program: tuple[str, ...] = ("uqbench",)  # the words of the command before the overrides
    invocation: str = ""  # an id that all jobs of one command share
    import_dirs: tuple[str, ...] = ()  # where the user's own code lives
    objects: Objects = field(default_factory=Objects)
    in_sweep: bool = False
    n_changed_options: int = 0  # how many options of its model differ from their defaults
    is_optional: bool = False  # a pattern chose its method, so it is left out if it does not apply

    @property
    def command(self) -> str:
        """The command that reproduces this job alone."""
        return shlex.join([*self.program, *self.overrides])

    @property
    def keys(self) -> frozenset[str]:
        """The dotted names of the options that its command sets."""
        return frozenset(map(key_of, self.overrides))

    def with_values(self, values: Mapping[str, object]) -> "Request":
        """Return it with other values in its config, by dotted name. Its command stays."""
        config = copy.deepcopy(self.config)
        for name, value in values.items():
            *parents, last = name.split(".")
            node = config
            for parent in parents:
                node = node.setdefault(parent, {})
            node[last] = value
        return replace(self, config=config)

    def with_overrides(self, overrides: Sequence[str]) -> "Request":
        """Return it with these overrides in its command. Its config stays."""
        keys = set(map(key_of, overrides))
        kept = [word for word in self.overrides if key_of(word) not in keys]
        return replace(self, overrides=(*kept, *overrides))

    def overridden(self, override: str) -> "Request":
        """Return it as if its command had this override, whose value is a number or a word."""
        value = yaml.safe_load(override.partition("=")[2])
        return self.with_values({key_of(override): value}).with_overrides([override])


@dataclass(frozen=True)
class Plan:
    """All jobs of a command."""

    requests: list[Request]
    launcher: Launcher | None  # None for a single run
    names_launcher: bool = False


def make_plan(
    overrides: Sequence[str],
    *,
    sweeps: bool | None,
    config_dir: str | None = None,
    config_path: str | None = None,
    config_name: str | None = None,
    objects: Objects | None = None,
    flags: Sequence[str] = (),
) -> Plan:
    """Compose the config of each job that the overrides ask for.

    With `sweeps=None`, they are a sweep only if a preset says so. `flags` go into each command.
    """
    objects = objects or Objects()
    suites = [word.removeprefix("suite=") for word in overrides if word.startswith("suite=")]
    if suites:

        def plan_sweep(words: list[str]) -> Plan:
            return make_plan(
                words,
                sweeps=True,
                config_dir=config_dir,
                config_path=config_path,
                config_name=config_name,
                objects=objects,
                flags=flags,
            )

        names = suites[-1].split(",")
        datasets = [dataset for name in names for dataset in read_suite(name, config_dir)]
        others = [word for word in overrides if not word.startswith("suite=")]
        return _plan_suite(datasets, others, plan_sweep)

    composer = Composer(config_dir, config_path, config_name, objects.config_dir)
    master = composer.master(overrides)
    is_preset = composer.is_sweep_preset(master)
    is_sweep = is_preset if sweeps is None else sweeps
    if is_sweep:
        jobs = composer.sweep(master, overrides)
    else:
        jobs = [(list(overrides), composer.single(overrides))]

    program = ["uqbench", "--run"] if is_preset else ["uqbench"]
    if config_dir:
        program += ["--config-dir", config_dir]
    invocation = _new_invocation()
    is_optional = is_sweep and composer.chooses_by_pattern(master, overrides)
    import_dirs = code_folders(config_dir)
    requests = [
        Request(
            config=config,
            overrides=_without_placement(words),
            program=(*program, *flags),
            invocation=invocation,
            import_dirs=import_dirs,
            objects=objects,
            in_sweep=is_sweep,
            n_changed_options=composer.count_changed_options(words),
            is_optional=is_optional,
        )
        for words, config in jobs
    ]
    if is_sweep:
        requests = list(map(_with_first_member_seed, requests))
    expanded = _with_random_picks(_for_each_fold(requests))
    if len(expanded) > len(requests):
        expanded = [replace(request, in_sweep=True) for request in expanded]
    names_launcher = "hydra/launcher" in map(key_of, overrides)
    launcher = composer.launcher(master, names_launcher) if expanded[0].in_sweep else None
    return Plan(expanded, launcher, names_launcher)


def single_request(overrides: Sequence[str], objects: Objects) -> Request:
    """Compose one job's config, far more quickly than a plan, whose sweeps it knows nothing of."""
    return Request(
        config=Composer(generated_dir=objects.config_dir).single(overrides),
        overrides=_without_placement(overrides),
        invocation=_new_invocation(),
        import_dirs=code_folders(None),
        objects=objects,
    )


def require_usable(plan: Plan, chooses: bool = False) -> None:
    """Refuse, before any training, options that a plan ignores and files that are in its way."""
    configs = [request.config for request in plan.requests]
    if plan.names_launcher and plan.launcher is None:
        raise no_effect("hydra/launcher", "only a sweep (-m) is launched")
    if chooses:
        keys = {key for request in plan.requests for key in request.keys}
        if "report" in keys and not all(config["report"] for config in configs):
            raise no_effect("report=false", "choose always writes its report")
        if "tune.metric" in keys and not any(config["tune"]["trials"] for config in configs):
            raise no_effect("tune.metric", "tune.trials is 0")
    with_report = [config for config in configs if chooses or config.get("report")]
    for folder in {str(config.get("output_dir")) for config in with_report}:
        store = Store(Path(folder).expanduser())
        store.require_own_report()
        if chooses:
            store.require_own_choice()


def _new_invocation() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def _without_placement(overrides: Sequence[str]) -> tuple[str, ...]:
    return tuple(word for word in overrides if not word.startswith(_PLACEMENT))


def _plan_suite(
    datasets: Sequence[Config], overrides: Sequence[str], plan_sweep: Callable[[list[str]], Plan]
) -> Plan:
    """Plan the sweep on each data set. Composing is slow, so those of one kind share that work."""
    keys = set(map(key_of, overrides))
    naming = {"dataset", "dataset.path", "dataset.name", "dataset.file", "dataset.source"}
    if clashing := keys & naming:
        raise UserError(f"A suite names its own data sets. Leave out {min(clashing)}.")
    if "figures" not in keys:  # the report draws its own
        overrides = [*overrides, "figures=false"]

    plans: dict[str, Plan] = {}
    requests: list[Request] = []
    for dataset in datasets:
        options = {
            name: value
            for name, value in dataset.items()
            if name != "dataset" and f"dataset.{name}" not in keys
        }
        words = [as_override(name, value) for name, value in options.items()]
        # Other options only fill in a value, but these change which files or jobs there are.
        structural = [word for word in words if word.startswith((*IMPLYING, "dataset.folds="))]
        structure = [word if "folds" in word else key_of(word) for word in structural]
        kind = repr([dataset["dataset"], structure])
        if kind not in plans:
            plans[kind] = plan_sweep([f"dataset={dataset['dataset']}", *structural, *overrides])
        values = {f"dataset.{name}": value for name, value in options.items()}
        if "report" not in keys:
            values["report"] = True
        for request in plans[kind].requests:
            requests.append(request.with_values(values).with_overrides(words))

    invocation = requests[0].invocation
    requests = [replace(request, invocation=invocation, is_optional=True) for request in requests]
    return replace(next(iter(plans.values())), requests=requests)


def _with_first_member_seed(request: Request) -> Request:
    """Give an ensemble of consecutive seeds the first of its block, so that repeats run once."""
    method, seed = request.config.get("method") or {}, request.config.get("seed")
    members = method.get("members") if method.get("consecutive_seeds") else None
    if isinstance(seed, int) and isinstance(members, int) and seed > 0 and members > 0:
        return request.overridden(f"seed={seed - seed % members}")
    return request  # anything invalid is refused with its job


def _with_random_picks(requests: Sequence[Request]) -> list[Request]:
    """Add a job with random picks for each job of active learning, as its baseline."""
    baselines = []
    for request in requests:
        active = request.config.get("active") or {}
        if active.get("budget") and active.get("score") != "random":
            baselines.append(request.overridden("active.score=random"))
    return [*requests, *baselines]


def _for_each_fold(requests: Sequence[Request]) -> list[Request]:
    """Return a request for each fold, ordered by fold so that the data are split only once."""
    by_fold: dict[int, list[Request]] = {}
    for request in requests:
        dataset = request.config.get("dataset") or {}
        folds = dataset.get("folds") if dataset.get("fold") is None else None
        if isinstance(folds, int) and 1 < folds <= MOST_FOLDS:  # any other is refused with its job
            for fold in range(folds):
                by_fold.setdefault(fold, []).append(request.overridden(f"dataset.fold={fold}"))
        else:
            by_fold.setdefault(0, []).append(request)
    return [request for of_one_fold in by_fold.values() for request in of_one_fold]
