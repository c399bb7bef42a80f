"""Gives a request of `choose` the backbone for its images, unless the command has settled that."""

from dataclasses import dataclass, replace

from uqbench.api.encoder_trial import pick_backbone, suits_encoders
from uqbench.api.jobs import job_of
from uqbench.config.build import build
from uqbench.config.plan import Request
from uqbench.config.portfolios import backbone_defaults
from uqbench.config.suites import spelled
from uqbench.core.network import Backbone
from uqbench.core.options import Config
from uqbench.engine.cache import Cache
from uqbench.pipeline.outcome import Listener
from uqbench.selection.portfolio import with_all_rows
from uqbench.system.notice import Notice

_FROM_SCRATCH = "cnn"
_DEFAULT_BACKBONES = (_FROM_SCRATCH, "mlp")  # of a folder, and of arrays and tables
_SETTLING_GROUPS = ("backbone", "trainer", "experiment")


@dataclass(frozen=True)
class PickedBackbone:
    config: Config
    reason: Notice
    warnings: tuple[Notice, ...]

    def applied_to(self, request: Request) -> Request:
        """Return the request with this backbone in its config and its command."""
        name = self.config["name"]
        defaults = backbone_defaults(name)
        overrides = [f"backbone={name}"]
        for option, value in self.config.items():
            if value != defaults.get(option):
                unquoted = spelled(value).replace("'", "")  # timm's names need no quotes
                overrides.append(f"backbone.{option}={unquoted}")
        return request.with_values({"backbone": self.config}).with_overrides(overrides)


def backbone_for(
    request: Request, listener: Listener, deadline: float | None = None, cache: Cache | None = None
) -> PickedBackbone | None:
    """Pick a backbone by trial, or return None if the request's own stands."""
    if _settles_backbone(request):
        return None
    job = with_all_rows(job_of(request))
    if job.experiment.dataset.is_public or not suits_encoders(job.experiment.data()):
        return None
    if cache is None:
        job.store.require_writable()
    else:
        job = replace(job, cache=cache)
    for note in job.experiment.data().notes:
        listener.note(note)
    listener.note("Trying pretrained encoders on a sample of the images.")
    network = build(Backbone, backbone_defaults(_FROM_SCRATCH), "backbone")
    backbone, reason, warnings = pick_backbone(job, network, deadline)
    for warning in warnings:  # now it can still spare the user a wait
        listener.note(f"Check: {warning}")
    listener.note(f"Picked {getattr(backbone, 'title', 'a network from scratch')}.")
    config = replace(job.experiment, backbone=backbone).as_config()["backbone"]
    return PickedBackbone(config, reason, warnings)


def _settles_backbone(request: Request) -> bool:
    """Tell whether the command names a backbone, or sets options that only a network has."""
    groups = {key.partition(".")[0] for key in request.keys - {"trainer.precision"}}
    is_default = request.config["backbone"].get("name") in _DEFAULT_BACKBONES
    return not is_default or not groups.isdisjoint(_SETTLING_GROUPS)
