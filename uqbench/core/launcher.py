"""Where a sweep's jobs are to run, as hydra/launcher chose it."""

from dataclasses import dataclass
from pathlib import Path

from uqbench.core.options import Config

SWEEP_DIR = "<sweep folder>"


@dataclass(frozen=True)
class Launcher:
    kind: str  # the name of Hydra's launcher class, such as JoblibLauncher
    settings: Config  # hydra.launcher.*, in which SWEEP_DIR stands for the sweep's folder
    is_named: bool  # by the command, and not just Hydra's default

    def setting_in(self, name: str, folder: Path) -> str:
        """Return a setting that is a path, for the sweep with this folder."""
        return str(self.settings[name]).replace(SWEEP_DIR, str(folder))
