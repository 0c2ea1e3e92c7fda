"""Two studies of a patient that follow each other, and the record of their comparison."""

from pathlib import Path

from pydantic import Field, ValidationError

from pneumoct.batch.jobs import key_of
from pneumoct.batch.records import CohortFolder, Status
from pneumoct.batch.row import Row
from pneumoct.followup.document import ChangeDocument
from pneumoct.io.output import json_text, publish_file
from pneumoct.models.document import Document
from pneumoct.results.corrections import masks_key
from pneumoct.version import __version__
from pneumoct.volume.anatomy import Lobe, Side

_MAPPED = ("new_ml", "resolved_ml", "persistent_ml", "consolidated_ml")
_COMPARED = (
    *("score", "opacity_ml", "opacity_percent", "opacity_mass_percent"),
    *("volume_ml", "mass_g", "effusion_ml", "pneumothorax_ml"),
)
_MOMENTS = ("before", "after", "change")
_OF_A_PART = ("verdict", "new_ml", "resolved_ml", "persistent_ml")
CHANGE_COLUMNS = (
    *("patient", "before", "after", "days", "status", "reason", "verdict", "summary"),
    *(*_MAPPED, "noise_ml"),
    *(f"{figure}_{moment}" for figure in _COMPARED for moment in _MOMENTS),
    *(
        f"{part.key}_{name}"
        for part in (*Side, *Lobe)
        for name in (*_OF_A_PART, "score_change", "opacity_percent_change")
    ),
    *("warnings", "notes"),
)
_PENDING = "A result has changed since. Run the batch again to compare them anew."


class Pair(Document):
    """Two cases. `obstacle` says why they are not compared, if they are not."""

    before: str = ""
    after: str
    days: int | None = None
    same_patient: bool = False
    obstacle: str = ""


class PairRecord(Document):
    """`key` is the `pair_key` that it holds for. `settled_by` is the version of pneumoct that
    compared the two, and is empty if another attempt may end otherwise."""

    key: str = ""
    outcome: Status = Status.FAILED
    reason: str = ""
    settled_by: str = ""
    row: Row = Field(default_factory=dict)

    def is_current(self, key: str) -> bool:
        return (self.key, self.settled_by) == (key, __version__)


def pair_key(pair: Pair, folder: CohortFolder) -> str:
    """Changes with either case's masks or scan, and not with its reports or its rating."""
    rows = {case: folder.read(case).row for case in (pair.before, pair.after)}
    results = [
        (masks_key(folder.result(case)), row.get("mean_hu"), row.get("score"))
        for case, row in rows.items()
    ]
    return key_of(pair.model_dump(), results)


def read_pair(folder: CohortFolder, after: str) -> PairRecord:
    try:
        record = PairRecord.model_validate_json(_record(folder, after).read_bytes())
    except (OSError, ValidationError):
        return PairRecord()
    return record if not record.row or folder.change(after).is_dir() else PairRecord()


def write_pair(folder: CohortFolder, after: str, record: PairRecord) -> None:
    publish_file(_record(folder, after), json_text(record.model_dump()), overwrite=True)


def pair_row(pair: Pair, patient: object, folder: CohortFolder) -> Row:
    """The pair's row of changes.csv. Figures of masks that have changed since are left out."""
    row: Row = dict.fromkeys(CHANGE_COLUMNS)
    row |= {"patient": str(patient), "before": pair.before, "after": pair.after, "days": pair.days}
    if pair.obstacle:
        return row | {"status": Status.REFUSED.value, "reason": pair.obstacle}
    record = read_pair(folder, pair.after)
    if record.key != pair_key(pair, folder):
        return row | {"status": "pending", "reason": _PENDING}
    return row | record.row | {"status": record.outcome.value, "reason": record.reason}


def change_row(change: ChangeDocument) -> Row:
    row: Row = {"verdict": change.verdict, "summary": change.summary}
    row |= {name: getattr(change.lungs, name) for name in (*_MAPPED, "noise_ml")}
    for figure in _COMPARED:
        difference = getattr(change.lungs, figure)
        row |= {f"{figure}_{moment}": getattr(difference, moment) for moment in _MOMENTS}
    for key, part in (change.sides | change.lobes).items():
        row |= {f"{key}_{name}": getattr(part, name) for name in _OF_A_PART}
        row[f"{key}_score_change"] = part.score.change
        row[f"{key}_opacity_percent_change"] = part.opacity_percent.change
    warnings = (note.code for note in change.notes if note.level == "warning")
    return row | {
        "warnings": " ".join(dict.fromkeys(warnings)),
        "notes": " ".join(dict.fromkeys(note.code for note in change.notes)),
    }


def _record(folder: CohortFolder, after: str) -> Path:
    return folder.path / "records" / "changes" / f"{after}.json"
