"""The cases that a batch lists, those of a folder tree, and names where the user gives none.

A name must last from run to run, and must tell nothing of the patient or the path. So a new case
is named after the content of its files alone. It is known again by that content if it moves, and
by a private digest of its place if it changes.
"""

import hashlib
import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from pneumoct.batch.discovery import FoundStudy
from pneumoct.batch.jobs import Job, case_name, key_of
from pneumoct.batch.records import CaseIdentity, CohortFolder
from pneumoct.batch.row import Row
from pneumoct.errors import InputError
from pneumoct.io.reading import files_of
from pneumoct.io.secrets import Secret
from pneumoct.io.volume_files import is_volume_file
from pneumoct.results.scans import ScanLocation

_SAMPLED_BYTES = 2**16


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


@dataclass(frozen=True)
class InputKeys:
    """What an input is known by. Versions up to 0.3 gave it one of `old_names`. Up to 0.4, a tree's
    record had a slow digest of `old_place`, and a manifest's that itself."""

    fingerprint: str
    place: str
    old_names: tuple[str, ...]
    old_place: str = ""

    @property
    def identity(self) -> CaseIdentity:
        return CaseIdentity(content=CaseIdentity.content_of(self.fingerprint), place=self.place)


def tree_cases(root: Path, studies: list[FoundStudy], folder: CohortFolder) -> list[ListedCase]:
    stored, secret = folder.identities(), Secret.for_paths()
    inputs = [_input_keys(root, study, secret) for study in studies]
    names = names_of(inputs, stored)
    # A patient goes by the name of their first case, also once that case is missing.
    patients = {
        key: stored[name].patient
        for study, name in zip(studies, names, strict=True)
        for key in _patient_keys(study)
        if name in stored and stored[name].patient
    }
    cases = []
    for study, name, known_by in zip(studies, names, inputs, strict=True):
        keys, alone = _patient_keys(study), stored.get(name, CaseIdentity()).patient or name
        patient = next((patients[key] for key in keys if key in patients), alone)
        patients |= {key: patient for key in keys if key not in patients}
        path, parts = (root / study.parts[0], None) if study.is_file else (root, study.parts)
        identity = known_by.identity.model_copy(update={"patient": patient})
        columns: Row = {"patient": patient}
        job = Job(name, ScanLocation(path, parts))
        cases.append(ListedCase(job, study.parts[0], columns, identity, patient, study.moment))
    return cases


def _patient_keys(study: FoundStudy) -> list[tuple[object, ...]]:
    """Studies are of one patient if the id agrees, and either the name or the birth date does."""
    number, name = (text.strip().casefold() for text in study.patient or ("", ""))
    words = sorted(re.findall(r"[^\W_]+", name))
    keys: list[tuple[object, ...]] = [(number, "name", *words)] if number or words else []
    return [*keys, (number, "born", study.birth_date)] if number and study.birth_date else keys


def _input_keys(root: Path, study: FoundStudy, secret: Secret) -> InputKeys:
    content, part = fingerprint(root / study.first_file), study.parts[0]
    place = f"{root / part}\0{study.uid}"
    old_names = case_name(part, study.uid, content), case_name(part, study.uid)
    return InputKeys(content, secret.keyed(json.dumps([place])), old_names, place)


def names_of(inputs: Sequence[InputKeys], stored: Mapping[str, CaseIdentity]) -> list[str]:
    """For each input, the stored case that it is, or else a new name."""
    unclaimed, claimed = dict(stored), dict[int, str]()
    for index, keys in enumerate(inputs):
        if name := next((name for name in keys.old_names if name in unclaimed), None):
            claimed[index] = name
            del unclaimed[name]

    def claim(
        of_stored: Callable[[CaseIdentity], object], of_input: Callable[[InputKeys], object]
    ) -> None:
        waiting: dict[object, deque[str]] = defaultdict(deque)
        for case, identity in unclaimed.items():
            if key := of_stored(identity):
                waiting[key].append(case)
        for index, keys in enumerate(inputs):
            if waiting and index not in claimed and (cases := waiting.get(of_input(keys))):
                claimed[index] = cases.popleft()
                del unclaimed[claimed[index]]

    claim(lambda case: (case.content, case.place), lambda new: (new.identity.content, new.place))
    claim(lambda case: case.content, lambda new: new.identity.content)
    claim(lambda case: case.place, lambda new: new.place)
    claim(lambda case: case.place, lambda new: new.old_place)
    claim(lambda case: case.place_key, _slow_digest)

    unused: dict[str, Iterator[str]] = {
        keys.fingerprint: _unused_names(keys.fingerprint, stored) for keys in inputs
    }
    return [claimed.get(n) or next(unused[keys.fingerprint]) for n, keys in enumerate(inputs)]


def fingerprint(path: Path) -> str:
    """A digest of a file's size, start and middle, or of a folder's middle file. Empty if there
    is none. The start alone may be all padding."""
    try:
        if path.is_dir():
            files = files_of(path)
            return key_of(len(files), fingerprint(files[len(files) // 2])) if files else ""
        if is_volume_file(path):
            # Two scans can have the very same detached header.
            path = max(files_of(path), key=lambda file: file.stat().st_size)
        if not path.is_file():
            return ""
        with path.open("rb") as stream:
            size, start = path.stat().st_size, stream.read(_SAMPLED_BYTES)
            stream.seek(size // 2)
            return hashlib.sha256(b"%d" % size + start + stream.read(_SAMPLED_BYTES)).hexdigest()
    except (OSError, InputError):
        return ""


def _unused_names(fingerprint: str, stored: Mapping[str, CaseIdentity]) -> Iterator[str]:
    """Copies of one scan are numbered."""
    return (name for copy in count() if (name := case_name(fingerprint, copy)) not in stored)


def _slow_digest(keys: InputKeys) -> str:
    if not (place := os.fsencode(keys.old_place)):
        return ""
    return hashlib.scrypt(place, salt=b"pneumoct case", n=2**14, r=8, p=1, dklen=8).hex()
