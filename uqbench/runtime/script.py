"""Predict with the model in this folder, by NumPy and onnxruntime, and for texts tokenizers.

    python predict.py INPUT --out FILE.csv [--keep COLUMN] [--bad-rows mark]

In Python, `predict(rows)` takes a dict, a list of dicts or an array, and gives a dict for each row.
The columns, their scaling and the thresholds are in manifest.json. `uqbench ship` joined this file
from the modules that `uqbench predict` runs, and its own part comes last.
"""

import gc
import json
import os
import sys
import warnings
from argparse import ArgumentParser
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.runtime.answering import Answerer
from uqbench.runtime.columns import salted
from uqbench.runtime.cores import usable_cores
from uqbench.runtime.given import Inputs, table_of
from uqbench.runtime.reader import Reader
from uqbench.runtime.reasons import Usual
from uqbench.runtime.rules import Arrays, Rules
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.shipment import require_matching_files
from uqbench.runtime.text import about_encoding, decoded, read_delimited
from uqbench.runtime.texts import (
    Embedded,
    TfIdf,
    about_cut_texts,
    beside_columns,
    by_length,
    sheet_of_lines,
)
from uqbench.runtime.writing import (
    add_file_options,
    merged_notes,
    require_room_for_predictions,
    write_predictions,
)
from uqbench.system.errors import UserError

FOLDER = Path(__file__).resolve().parent
ENDLESS = sys.float_info.max  # stands for infinity, which JSON lacks
_TOKENS_AT_ONCE, _CELLS_OF_A_PART = 1024, 250_000
_WORKERS = 2
_OTHER_TABLES = (".arff", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".xlsm")


class Model:
    def __init__(self, folder: Path, marks: bool = False, shares_cores: bool = False) -> None:
        text = (folder / "manifest.json").read_text(encoding="utf-8")
        self.manifest = manifest = json.loads(text, parse_float=_with_infinity)
        require_matching_files(folder, manifest)
        self.reader = Reader(manifest["modality"], tuple(manifest["input_shape"]), manifest, marks)
        rules = Rules(manifest["thresholds"], manifest["ood_score"], manifest["error_score"])
        usual = manifest["usual"] and Usual(**manifest["usual"])
        self.answerer = Answerer(rules, manifest["class_names"], self.reader.layout, usual)
        self.session = _session(folder / "model.onnx", shares_cores)
        self.embed = _text_encoder(folder, manifest["text"]) if manifest["text"] else None

    def answer(self, read: Inputs, keep: Sequence[str] = ()) -> dict[str, Any]:
        marks = self.reader.marks
        kept = {name: read.column(name) for name in keep}
        answers = self.answerer(read, self._outputs(read), marks, self._outputs_of_sheet)
        columns = answers.columns(self.manifest["class_names"])
        return table_of(np.asarray(read.names), kept, columns, answers.errors if marks else None)

    def _outputs_of_sheet(self, sheet: Sheet) -> Arrays:
        return self._outputs(self.reader.of_sheet(sheet))

    def _outputs(self, read: Inputs) -> Arrays:
        manifest, size = self.manifest, self.manifest["batch_size"]
        if self.embed:
            vectors, is_cut = self.embed(read.values["text"].tolist())
            read.notes.extend([about_cut_texts(is_cut.sum(), "the texts")] if is_cut.any() else [])
        values = beside_columns(vectors, read.values) if self.embed else read.values
        batches = [
            self.session.run(None, {"inputs": values[start : start + size].astype(np.float32)})
            for start in range(0, len(read.values), size)
        ]
        arrays = map(np.concatenate, zip(*batches, strict=True))
        outputs = dict(zip(manifest["outputs"], arrays, strict=True))
        outputs |= {"levels": manifest["levels"]} if "quantiles" in outputs else {}
        return outputs

    def read_file(self, file: Path) -> Iterator[Inputs]:
        source, suffix, layout = str(file), file.suffix.lower(), self.reader.layout
        if suffix in (".npy", ".npz"):
            content = np.load(file)
            yield self.reader.of_array(content["x"] if suffix == ".npz" else content, source)
            return
        if suffix in _OTHER_TABLES:
            raise UserError(f"This script reads no {suffix} file. Save {source} as CSV.")
        if (texts := sheet_of_lines(file, layout)) is not None:
            yield self.reader.of_sheet(texts)
            return
        wanted, encoding = (layout.wanted, layout.encoding) if layout else ([], None)
        with decoded(file, source, None, encoding) as lines:
            notes = about_encoding(lines, source)
            for sheet in read_delimited(
                lines, source, wanted, "auto", self.reader.marks, _CELLS_OF_A_PART
            ):
                yield self.reader.of_sheet(replace(sheet, notes=sheet.notes + notes))


def _session(file: Path, shares_cores: bool = False) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    cores = usable_cores()
    # Left to itself, onnxruntime starts a thread for each of the host's physical cores.
    if shares_cores:
        options.intra_op_num_threads = max(cores // _WORKERS, 1)
    elif cores < (os.cpu_count() or 1):
        options.intra_op_num_threads = cores
    return onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])


def _text_encoder(folder: Path, about: Mapping[str, Any]) -> Callable[[list[str]], Embedded]:
    if "terms" in about:
        arrays = np.load(folder / "encoder.npz")
        key = lru_cache(2**16)(partial(salted, about["salt"]))
        basis = arrays["basis"].astype(np.float32)
        return TfIdf(
            about["terms"], arrays["weights"], basis, key, about.get("accents", "NFC")
        ).embed
    from tokenizers import Tokenizer

    tokeniser: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokeniser = tokeniser.compile() if hasattr(tokeniser, "compile") else tokeniser  # from 1.0 on
    session = _session(folder / "encoder.onnx")
    return lambda texts: by_length(
        tokeniser.encode_batch([about["prompt"] + text for text in texts]),
        about["max_tokens"],
        about["width"],
        _TOKENS_AT_ONCE,
        lambda ids: session.run(None, {"inputs": ids})[0],
    )


def _with_infinity(text: str) -> float:
    return value * np.inf if abs(value := float(text)) == ENDLESS else value


@cache
def loaded() -> Model:
    return Model(FOLDER)


def predict(rows: Any) -> list[dict[str, Any]]:
    """Raises ValueError for a row that cannot be read."""
    if not (len(rows) or isinstance(rows, Mapping)):
        return []
    rows = rows.to_dict("list") if hasattr(rows, "columns") else rows
    table = loaded().answer(read := loaded().reader.of_object(rows))
    for note in read.notes:
        warnings.warn(note, stacklevel=2)
    cells = zip(*(column.tolist() for column in table.values()), strict=True)
    return [dict(zip(table, row, strict=True)) for row in cells]


def main() -> None:
    parser = ArgumentParser(description="Predict with the model in this folder.")
    parser.add_argument("input", type=Path, help="a CSV, .npy or .npz file")
    add_file_options(parser)
    args, notes = parser.parse_args(), list[list[str]]()
    marks = args.bad_rows == "mark"
    sys.setswitchinterval(2e-4)  # a worker needs the interpreter briefly between its batches
    gc.set_threshold(10**6)  # or it would walk each part's rows again and again

    def parts() -> Iterator[dict[str, Any]]:
        """The model works on some parts while the last is written and the next is read."""
        model, pending = Model(FOLDER, marks, shares_cores=True), deque[Any]()
        with ThreadPoolExecutor(_WORKERS) as worker:
            for read in model.read_file(args.input):
                notes.append(read.notes)
                pending.append(worker.submit(model.answer, read, args.keep))
                yield from (pending.popleft().result() for _ in range(len(pending) - _WORKERS))
            yield from (answer.result() for answer in pending)

    try:
        require_room_for_predictions(args.out, args.input)
        summary = write_predictions(args.out, parts(), marks)
    except (UserError, OSError, KeyError) as error:
        sys.exit(f"Error: {error}")
    sys.stderr.writelines(f"Warning: {note}\n" for note in merged_notes(chain(*notes)))
    encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows lacks most letters
    sys.stdout.write(f"{summary}\n".encode(encoding, "backslashreplace").decode(encoding))


if __name__ == "__main__":
    main()
