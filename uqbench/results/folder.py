"""Write and read the files of one run."""

import csv
import json
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import yaml

from uqbench.core.history import Epoch, Round
from uqbench.core.options import Config
from uqbench.core.roles import Role
from uqbench.metrics.outputs import Outputs, outputs_from_arrays, stored_arrays
from uqbench.metrics.settings import MetricRow, MetricSettings
from uqbench.metrics.subgroups import GroupReport
from uqbench.results.notices import stored_notices
from uqbench.results.record import FORMAT, RECORD, Finished, Record
from uqbench.results.result import Result
from uqbench.system.errors import UserError
from uqbench.system.files import safe_name
from uqbench.system.fingerprint import digest_file

HISTORY_COLUMNS = tuple(Epoch.__annotations__)


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run. docs/stored-formats.md describes its files."""

    path: Path

    @property
    def model_file(self) -> Path:
        return self.path / "model.pt"

    @property
    def figures_dir(self) -> Path:
        return self.path / "figures"

    @property
    def traceback_file(self) -> Path:
        return self.path / "traceback.txt"

    def write(self, result: Result) -> None:
        """Fill this empty folder with a run. Every finished run is written here."""
        self.write_config(result.config)
        self.write_metrics(result.metric_rows)
        for split, predictions in result.predictions.items():
            self.write_predictions(split, predictions)
        self.write_groups(result.groups)
        self.write_history(result.history)
        if result.custom_terms:
            self.write_custom_terms(result.custom_terms)
        if result.rounds:
            self.write_rounds(result.rounds)
        if result.examples is not None:
            self.write_examples(result.examples)
        if result.model is not None:
            result.model.write_files(self)
        self.write_record(result.record)

    def load(self) -> Result:
        """Read a whole finished run, but for its model, which needs torch and perhaps trust."""
        record, rows = self.record(), self.metrics()
        if not isinstance(record, Finished):
            raise UserError(f"{self.path} has no result, since the run failed: {record.error}")
        splits = [row.split for row in rows if row.metric == "examples"]
        return Result(
            record=record,
            config=self.config(),
            predictions={split: self.predictions(split) for split in splits},
            metric_rows=rows,
            warnings=stored_notices(record),
            groups=self.groups(),
            custom_terms=self.custom_terms(),
            history=self.history(),
            rounds=self.rounds() if "active.csv" in record.files else (),
            examples=self.examples(),
        )

    def write_record(self, record: Record) -> None:
        """Write run.json, with the size and checksum of every other file. Call this last."""
        files = [*self.path.glob("*.*"), *self.path.glob("predictions/*")]
        sizes = {
            file.relative_to(self.path).as_posix(): file.stat().st_size for file in sorted(files)
        }
        sizes.pop("run.json", None)
        checksums = {name: digest_file(self.path / name) for name in sizes}
        content = {**record.model_dump(), "files": sizes, "checksums": checksums}
        text = json.dumps(content, indent=2, ensure_ascii=False)
        (self.path / "run.json").write_text(text + "\n", encoding="utf-8")

    def record(self) -> Record:
        """Read run.json, or raise `UserError` if it is missing, damaged or too new."""
        file = self.path / "run.json"
        try:
            content = json.loads(file.read_text(encoding="utf-8"))
            if content["format"] > FORMAT:
                raise UserError(f"{file} was written by a newer uqbench. Upgrade to read it.")
            return RECORD.validate_python(content)
        except OSError as error:
            raise UserError(f"{self.path} is not a run folder: it has no run.json.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{file} is damaged. Run its command again.") from error

    def finished_record(self) -> Finished | None:
        """Read run.json if the folder holds a finished run, and else return None."""
        try:
            record = self.record()
        except UserError:
            return None
        return record if isinstance(record, Finished) else None

    def damaged_files(self, record: Record) -> list[str]:
        return [name for name in record.files if not self.is_whole(name, record)]

    def is_whole(self, name: str, record: Record) -> bool:
        """Tell whether a file is as it was written. Format 1 has only the zip files' checksums."""
        file = self.path / name
        try:
            size = file.stat().st_size
            if not file.is_file() or size != record.files.get(name, size):
                return False
            if name in record.checksums:
                return digest_file(file) == record.checksums[name]
            if file.suffix in (".pt", ".npz"):
                with zipfile.ZipFile(file) as archive:
                    return archive.testzip() is None
        except (OSError, zipfile.BadZipFile):
            return False
        return True

    def write_config(self, config: Config) -> None:
        (self.path / "config.yaml").write_text(as_yaml(config), encoding="utf-8")

    def config(self) -> Config:
        return yaml.load((self.path / "config.yaml").read_text(encoding="utf-8"), yaml.CSafeLoader)

    def settings(self) -> MetricSettings:
        return MetricSettings.restore(self.config()["metrics"])

    def write_profile(self, profile: Mapping[str, object]) -> None:
        self._write_json("inputs.json", profile)

    def profile(self) -> Any:
        """Read what the training inputs were like, which release 951dc97 did not store."""
        return self._read_json("inputs.json")

    def write_groups(self, groups: GroupReport) -> None:
        self._write_json("groups.json", groups.to_dict())

    def groups(self) -> GroupReport:
        """Read the figures by group and the weakest slice, which format 1 lacks."""
        return GroupReport.from_dict(self._read_json("groups.json"))

    def write_metrics(self, rows: Iterable[MetricRow]) -> None:
        self._write_csv("metrics.csv", MetricRow._fields, rows)

    def metrics(self) -> list[MetricRow]:
        rows = self._read_csv("metrics.csv")
        return [
            MetricRow(row["split"], row["score"], row["metric"], float(row["value"]))
            for row in rows
        ]

    def write_history(self, epochs: Iterable[Epoch]) -> None:
        rows = ([epoch.get(column) for column in HISTORY_COLUMNS] for epoch in epochs)
        self._write_csv("history.csv", HISTORY_COLUMNS, rows)

    def history(self) -> list[Epoch]:
        epochs = []
        for row in self._read_csv("history.csv"):
            phase, number = row.pop("phase"), int(float(row.pop("epoch")))
            figures = {name: float(text) for name, text in row.items() if text}
            epochs.append(cast(Epoch, {"phase": phase, "epoch": number, **figures}))
        return epochs

    def write_rounds(self, rounds: Sequence[Round]) -> None:
        self._write_csv("active.csv", list(rounds[0]), (list(row.values()) for row in rounds))

    def rounds(self) -> list[Round]:
        """Read the figures of each round of active learning."""
        rows = self._read_csv("active.csv")
        return [cast(Round, {name: float(text) for name, text in row.items()}) for row in rows]

    def write_predictions(self, split: str, predictions: Outputs) -> None:
        (self.path / "predictions").mkdir(exist_ok=True)
        save_arrays(self._predictions_file(split), stored_arrays(predictions))

    def predictions(
        self, split: str, scores: Collection[str] | None = None, with_probs: bool = True
    ) -> Outputs:
        """Read a split's predictions. A report reads thousands, so it names what it needs."""
        with np.load(self._predictions_file(split)) as file:
            return outputs_from_arrays(Role.of(split), file, scores, without_probs=not with_probs)

    def write_examples(self, arrays: Mapping[str, np.ndarray]) -> None:
        save_arrays(self.path / "examples.npz", arrays)

    def examples(self) -> dict[str, np.ndarray]:
        """Read the arrays for figures, if the run has any. An imported one has none."""
        return self._read_arrays("examples.npz")

    def write_custom_terms(self, terms: Mapping[str, np.ndarray]) -> None:
        arrays = {f"terms_{column}": values for column, values in terms.items()}
        save_arrays(self.path / "terms.npz", arrays)

    def custom_terms(self) -> dict[str, np.ndarray]:
        """Read each example's term in the user's own metrics, if the run has any."""
        arrays = self._read_arrays("terms.npz")
        return {name.removeprefix("terms_"): values for name, values in arrays.items()}

    def _read_arrays(self, name: str) -> dict[str, np.ndarray]:
        if not (self.path / name).is_file():
            return {}
        with np.load(self.path / name) as file:
            return dict(file)

    def _predictions_file(self, split: str) -> Path:
        return self.path / "predictions" / f"{safe_name(split)}.npz"

    def _write_json(self, name: str, content: Mapping[str, object]) -> None:
        (self.path / name).write_text(json.dumps(content) + "\n", encoding="utf-8")

    def _read_json(self, name: str) -> Any:
        file = self.path / name
        return json.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}

    def _write_csv(
        self, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]
    ) -> None:
        with (self.path / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])

    def _read_csv(self, name: str) -> list[dict[str, str]]:
        with (self.path / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))


def save_arrays(file: Path | BinaryIO, arrays: Mapping[str, Any]) -> None:
    np.savez(file, **arrays)


def as_yaml(config: Config) -> str:
    """Return the config as YAML, with quotes on any text that OmegaConf would read as a number."""
    return yaml.dump(dict(config), Dumper=_QuotingDumper, sort_keys=False, allow_unicode=True)


class _QuotingDumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if text[:1].isalpha() or text[:1] in "_/" else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_QuotingDumper.add_representer(str, _QuotingDumper.represent_text)
