"""Store the run that `choose` picked as OUTPUT_DIR/chosen, with the reasons in choice.json."""

import re
import shutil

from pydantic import BaseModel

from uqbench.results.folder import RunFolder
from uqbench.results.record import ENCODER_FILE, FORMAT
from uqbench.results.store import Store
from uqbench.system.files import link_or_copy

_FILE = "choice.json"
_LAST_QUOTING_FORMAT = 2
_QUOTED_SLICE = re.compile(
    r"Coverage is worst where (.*?) (?:is|\.\.\.) .*(?=\. On [\d,]+ rows? of that slice)"
)


class Candidate(BaseModel):
    """A member or the blend, with its value of the deciding metric on validation rows."""

    label: str
    value: float
    standing: str
    # Formats 1 and 2 stored each candidate as a run, and have none of these.
    interval: tuple[float, float] | None = None
    seconds: float | None = None  # to train and fit
    figures: dict[str, float] = {}  # by metric
    about: str = ""  # its method, in a sentence


class Member(BaseModel):
    name: str
    weight: float  # 0 for one that only gives the OOD score


class ChoiceRecord(BaseModel):
    """The content of choice.json."""

    format: int = FORMAT
    method: str
    label: str
    goal: str
    metric: str
    is_settled: bool
    reasons: list[str]
    topics: dict[str, list[str]] = {}  # those after the first, by heading; format 1 has none
    tuned: dict[str, object]
    members: list[Member] = []  # earlier releases chose a single method
    candidates: list[Candidate]  # on validation examples, from the best on
    test: dict[str, float]
    run: str  # relative to the output folder


def store_choice(store: Store, run: RunFolder, record: ChoiceRecord) -> None:
    """Copy the run into chosen/. An earlier choice moves to replaced/, unless it is this one."""
    chosen = store.chosen
    name = chosen.path.name
    with store.lock(name), store.staging(name) as staged:
        stored = chosen.finished_record()
        is_whole = stored and stored == run.record() and not chosen.damaged_files(stored)
        if is_whole and read_choice(store) == record:
            return
        without_encoder = shutil.ignore_patterns(ENCODER_FILE)
        shutil.copytree(run.path, staged.path, ignore=without_encoder, dirs_exist_ok=True)
        if (run.path / ENCODER_FILE).is_file():
            link_or_copy(run.path / ENCODER_FILE, staged.path / ENCODER_FILE)
        (staged.path / _FILE).write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
        if chosen.path.exists():
            store.set_aside(name, chosen)
        staged.path.rename(chosen.path)


def read_choice(store: Store) -> ChoiceRecord | None:
    """Return the output folder's choice, or None if it has none that can be read."""
    try:
        record = ChoiceRecord.model_validate_json((store.chosen.path / _FILE).read_bytes())
    except (OSError, ValueError):
        return None
    if record.format <= _LAST_QUOTING_FORMAT:
        record.reasons = _without_slice(record.reasons)
        record.topics = {topic: _without_slice(texts) for topic, texts in record.topics.items()}
    return record


def _without_slice(sentences: list[str]) -> list[str]:
    """Name only the column of the slice where coverage is worst, since a report may be shared."""
    return [
        _QUOTED_SLICE.sub(r"Coverage is worst in a slice of the column \1", sentence)
        for sentence in sentences
    ]
