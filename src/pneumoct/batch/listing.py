"""A case as a batch lists it, and the cases of a folder tree."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pneumoct.batch.discovery import FoundStudy
from pneumoct.batch.jobs import Job, case_name
from pneumoct.batch.naming import Marks, fingerprint, names_of
from pneumoct.batch.private import private_digest
from pneumoct.batch.records import CaseIdentity, CohortFolder
from pneumoct.batch.row import Row
from pneumoct.results.scans import ScanPlace


@dataclass(frozen=True)
class ListedCase:
    """`columns` go into the case's row as they are; `place`, its path, on request only.

    A case that the user has not named has an `identity`. `moment` and `order` place it among the
    studies of its `patient`, if that is known. The moment is never written.
    """

    job: Job
    place: str
    columns: Row
    identity: CaseIdentity | None = None
    patient: str = ""
    moment: datetime | None = None
    order: float | None = None


def tree_cases(root: Path, studies: list[FoundStudy], folder: CohortFolder) -> list[ListedCase]:
    stored = folder.identities()
    marks = [_marks(root, study) for study in studies]
    names = names_of(marks, stored)
    # A patient goes by the name of their first case, also once that case is missing.
    patients = {
        key: stored[name].patient
        for study, name in zip(studies, names, strict=True)
        for key in _patient_keys(study)
        if name in stored and stored[name].patient
    }
    cases = []
    for study, name, own in zip(studies, names, marks, strict=True):
        keys, alone = _patient_keys(study), stored.get(name, CaseIdentity()).patient or name
        patient = next((patients[key] for key in keys if key in patients), alone)
        patients |= {key: patient for key in keys if key not in patients}
        scan = ScanPlace(root / study.parts[0]) if study.is_file else ScanPlace(root, study.parts)
        identity = own.identity.model_copy(update={"patient": patient})
        columns: Row = {"patient": patient}
        job = Job(name, scan)
        cases.append(ListedCase(job, study.parts[0], columns, identity, patient, study.moment))
    return cases


def _patient_keys(study: FoundStudy) -> list[tuple[object, ...]]:
    """Studies are of one patient if the id agrees, and either the name or the birth date does."""
    number, name = (text.strip().casefold() for text in study.patient or ("", ""))
    words = sorted(re.findall(r"[^\W_]+", name))
    keys: list[tuple[object, ...]] = [(number, "name", *words)] if number or words else []
    return [*keys, (number, "born", study.birth_date)] if number and study.birth_date else keys


def _marks(root: Path, study: FoundStudy) -> Marks:
    content, part = fingerprint(root / study.first_file), study.parts[0]
    place = f"{root / part}\0{study.uid}"
    old_names = case_name(part, study.uid, content), case_name(part, study.uid)
    return Marks(content, private_digest(place), old_names, place)
