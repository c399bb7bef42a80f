"""TRANSITIONAL: use uqbench.serve.model."""

from uqbench.serve.model import Model, _typed


class OpenedRun:
    def __new__(cls, module, result, profile, seen):
        thresholds = _typed(vars(module).pop("thresholds"))
        return Model(
            module=module, thresholds=thresholds, profile=profile, result=result, seen=seen
        )

    @staticmethod
    def of(folder, record, module, import_dirs, overrides=()):
        from dataclasses import replace

        from uqbench.serve.loading import _apply_overrides

        model = replace(vars(module).pop("whole"), import_dirs=import_dirs)
        return _apply_overrides(model, overrides, folder)
