"""A shipped model, which runs on onnxruntime, and the command line of its predict.py."""

import gc
import os
import sys
import warnings
from argparse import ArgumentParser
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from uqbench.runtime.answering import Answerer
from uqbench.runtime.columns import salted_hash
from uqbench.runtime.cores import usable_cores
from uqbench.runtime.delimited import read_delimited_file
from uqbench.runtime.image_files import is_image_file
from uqbench.runtime.input_reader import Reader
from uqbench.runtime.manifest import Manifest, TfIdfSettings, TransformerSettings
from uqbench.runtime.model_inputs import Inputs, prediction_columns
from uqbench.runtime.predictions_file import (
    add_file_options,
    merged_notes,
    refuse_to_overwrite,
    write_predictions,
)
from uqbench.runtime.reasons import ColumnProfile
from uqbench.runtime.rules import Arrays, Rules
from uqbench.runtime.sheet import Sheet
from uqbench.runtime.text_embedding import (
    Embedded,
    TfIdf,
    embed_by_length,
    join_with_columns,
    sheet_from_lines,
    truncation_notice,
)
from uqbench.runtime.thresholds import Thresholds
from uqbench.system.errors import UserError

Embed = Callable[[list[str]], Embedded]

_TOKENS_PER_BATCH = 1024
_CELLS_PER_CHUNK = 250_000
_BATCHES_PER_CHUNK = 4  # of images
_WORKERS = 2
_UNSUPPORTED = (".arff", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".xlsm")


@contextmanager
def _raising_value_errors() -> Iterator[None]:
    """Raise a user's mistake as ValueError, which a service can catch without knowing uqbench."""
    try:
        yield
    except UserError as error:
        raise ValueError(str(error)) from None


class ShippedModel:
    """The model in a folder that `uqbench ship` wrote.

    Args:
        folder: The folder with manifest.json and model.onnx.
        marks: Whether a row that cannot be read gets its reason in the column `error`. Otherwise
            it raises ValueError.
        shares_cores: Whether several threads will predict at once, each on a share of the cores.
    """

    @_raising_value_errors()
    def __init__(self, folder: str | Path, marks: bool = False, shares_cores: bool = False) -> None:
        folder = Path(folder)
        self.manifest = manifest = Manifest.load(folder)
        self.reader = _reader_class(manifest.modality)(
            manifest.modality, tuple(manifest.input_shape), manifest.reading, marks
        )
        thresholds = Thresholds.from_dict(manifest.thresholds)
        rules = Rules(thresholds, manifest.ood_score, manifest.error_score)
        profile = ColumnProfile(**manifest.usual) if manifest.usual else None
        self.answerer = Answerer(rules, manifest.class_names, self.reader.layout, profile)
        self.session = _open_session(folder / "model.onnx", shares_cores)
        self.embed: Embed | None = None
        if manifest.tfidf:
            self.embed = _load_tfidf(folder, manifest.tfidf)
        elif manifest.transformer:
            self.embed = _load_transformer(folder, manifest.transformer)

    @_raising_value_errors()
    def predict(self, rows: Any) -> list[dict[str, object]]:
        """Return a dict of answers for each input.

        Args:
            rows: A dict, a list of dicts, a DataFrame or an array. A model of images also takes a
                file, a folder, a file's bytes, a PIL image, or a list of those.
        """
        answers, notes = [], []
        for inputs in self._read(rows):
            table = self.answer(inputs)
            notes += inputs.notes
            columns = [column.tolist() for column in table.values()]
            answers += [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]
        for note in merged_notes(notes):
            warnings.warn(note, stacklevel=4)  # past the decorator and predict.py
        return answers

    def answer(self, inputs: Inputs, keep: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """Return the columns of a file of predictions, with the input's columns named in `keep`."""
        marks_bad_rows = self.reader.marks_bad_rows
        kept = {name: inputs.column(name) for name in keep}
        outputs = self._run_graph(inputs)
        answers = self.answerer(inputs, outputs, marks_bad_rows, self._run_graph_on_sheet)
        columns = answers.columns(self.manifest.class_names)
        errors = answers.errors if marks_bad_rows else None
        return prediction_columns(np.asarray(inputs.names), kept, columns, errors)

    def read_file(self, file: Path) -> Iterator[Inputs]:
        """Yield the inputs in delimited text, arrays, an image or a folder, a chunk at a time."""
        if not file.exists():
            raise UserError(f"{file.absolute()} does not exist.")
        source, suffix, layout = str(file), file.suffix.lower(), self.reader.layout
        if file.is_dir() or is_image_file(file):
            yield from self.reader.read_folder(file, self.manifest.batch_size * _BATCHES_PER_CHUNK)
            return
        if suffix in (".npy", ".npz"):
            content = np.load(file)
            yield self.reader.read_array(content["x"] if suffix == ".npz" else content, source)
            return
        if suffix in _UNSUPPORTED:
            raise UserError(f"This script reads no {suffix} file. Save {source} as CSV.")
        if (texts := sheet_from_lines(file, layout)) is not None:
            yield self.reader.read_sheet(texts)
            return
        sheets = read_delimited_file(
            file,
            layout.expected_header if layout else [],
            training_encoding=layout.encoding if layout else None,
            marks_bad_rows=self.reader.marks_bad_rows,
            # A row that names an image stands for many pixels.
            cells_at_once=1 if self.reader.takes_images else _CELLS_PER_CHUNK,
        )
        yield from map(self.reader.read_sheet, sheets)

    def _read(self, given: Any) -> Iterator[Inputs]:
        if isinstance(given, str | os.PathLike) and self.reader.takes_images:
            yield from self.read_file(Path(given).expanduser())
            return
        # Neither an empty dict nor an empty upload may pass for no inputs at all.
        is_sequence = isinstance(given, Sized) and not isinstance(given, Mapping | bytes)
        if is_sequence and len(given) == 0:
            return
        yield self.reader.read_object(given.to_dict("list") if hasattr(given, "columns") else given)

    def _run_graph_on_sheet(self, sheet: Sheet) -> Arrays:
        return self._run_graph(self.reader.read_sheet(sheet))

    def _run_graph(self, inputs: Inputs) -> Arrays:
        values, size = inputs.values, self.manifest.batch_size
        if self.embed:
            vectors, is_cut = self.embed(values["text"].tolist())
            if is_cut.any():
                inputs.notes.append(truncation_notice(int(is_cut.sum()), "the texts"))
            values = join_with_columns(vectors, values)
        batches = [
            self.session.run(None, {"inputs": values[start : start + size].astype(np.float32)})
            for start in range(0, len(values), size)
        ]
        arrays = map(np.concatenate, zip(*batches, strict=True))
        outputs = dict(zip(self.manifest.outputs, arrays, strict=True))
        if self.manifest.levels:
            outputs["levels"] = np.array(self.manifest.levels)
        return outputs


def main(folder: Path) -> None:
    """Run predict.py's command line on the model in `folder`."""
    parser = ArgumentParser(description="Predict with the model in this folder.")
    parser.add_argument("input", type=Path, help="a CSV, .npy or .npz file, an image or a folder")
    add_file_options(parser)
    args = parser.parse_args()
    marks_bad_rows = args.bad_rows == "mark"
    sys.setswitchinterval(2e-4)  # a worker needs the interpreter briefly between its batches
    gc.set_threshold(10**6)  # or the collector would walk each chunk's rows again and again
    notes_by_chunk = []

    def answered_chunks() -> Iterator[dict[str, np.ndarray]]:
        """Let the model work on some chunks while the last is written and the next is read."""
        model = ShippedModel(folder, marks_bad_rows, shares_cores=True)
        pending: deque[Future[dict[str, np.ndarray]]] = deque()
        with ThreadPoolExecutor(_WORKERS) as workers:
            for inputs in model.read_file(args.input):
                notes_by_chunk.append(inputs.notes)  # a list that its worker may still add to
                pending.append(workers.submit(model.answer, inputs, args.keep))
                if len(pending) > _WORKERS:
                    yield pending.popleft().result()
            for future in pending:
                yield future.result()

    try:
        refuse_to_overwrite(args.out, args.input)
        summary = write_predictions(args.out, answered_chunks(), marks_bad_rows)
    except (UserError, ValueError, OSError, KeyError) as error:
        sys.exit(f"Error: {error}")
    sys.stderr.writelines(f"Warning: {note}\n" for note in merged_notes(chain(*notes_by_chunk)))
    encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows lacks most letters
    sys.stdout.write(f"{summary}\n".encode(encoding, "backslashreplace").decode(encoding))


def _reader_class(modality: str) -> type[Reader]:
    """Return the reader of images where it is of use and Pillow is there, or else the plain one."""
    if modality == "image":
        with suppress(ModuleNotFoundError):
            from uqbench.runtime.image_reader import ImageReader

            return ImageReader
    return Reader


def _load_tfidf(folder: Path, settings: TfIdfSettings) -> Embed:
    arrays = np.load(folder / "encoder.npz")
    hash_term = lru_cache(2**16)(partial(salted_hash, settings["salt"]))
    basis = arrays["basis"].astype(np.float32)
    return TfIdf(settings["terms"], arrays["weights"], basis, hash_term, settings["accents"]).embed


def _load_transformer(folder: Path, settings: TransformerSettings) -> Embed:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # from version 1.0 on
        tokenizer = tokenizer.compile()
    session = _open_session(folder / "encoder.onnx")

    def embed(texts: list[str]) -> Embedded:
        return embed_by_length(
            tokenizer.encode_batch([settings["prompt"] + text for text in texts]),
            settings["max_tokens"],
            settings["width"],
            _TOKENS_PER_BATCH,
            lambda ids: session.run(None, {"inputs": ids})[0],
        )

    return embed


def _open_session(file: Path, shares_cores: bool = False) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    cores = usable_cores()
    # Left to itself, onnxruntime starts a thread for each of the host's physical cores.
    if shares_cores:
        options.intra_op_num_threads = max(cores // _WORKERS, 1)
    elif cores < (os.cpu_count() or 1):
        options.intra_op_num_threads = cores
    return onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
