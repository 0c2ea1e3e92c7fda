"""Finding the scan of a stored result again.

A result holds no path, since paths hold names. Where its scan lay is remembered in the user's own
private state folder, under a key that is made from the result's figures. So a result folder can
be moved or renamed, and whoever is given it learns nothing.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_state_path

from pneumoct.analysis.result import Result
from pneumoct.analysis.steps import scan_code
from pneumoct.errors import InputError, OutputError
from pneumoct.io.dicom.files import FileSet, is_clutter
from pneumoct.io.output import publish_file, text_sha256
from pneumoct.io.reading import read_ct
from pneumoct.io.volume_files import is_volume_file
from pneumoct.notes import Code
from pneumoct.results.stored import StoredResult
from pneumoct.volume.images import CTVolume

# The lungs of two scans differ by far more, and two readings of one scan by rounding alone.
_SAME_MEAN_HU = 0.005
# What the reader cannot know when it reads the scan again.
_HISTORY_NOTES = (Code.SIMULATED, Code.TRANSFER_INTERRUPTED)
_REMEMBERED_PLACES = 8
_NUMBER = r"(-?[\d.]+(?:e[-+]\d+)?)"


@dataclass(frozen=True)
class ScanPlace:
    """Where a scan lies, the options of `read_ct` for it, and the classifier with its inputs.

    `parts` are the folders (not their subfolders) and files under `path` that make up a study.
    Without them, `path` is the whole input.
    """

    path: Path
    parts: list[str] | None = None
    series: str | int | None = None
    orientation: str | None = None
    hu_offset: float | None = None
    window: tuple[float, float] | None = None
    age_years: float | None = None
    sex: str | None = None
    model: Path | None = None
    covariates: dict[str, float | str | None] = field(default_factory=dict)

    def source(self) -> Path | FileSet:
        if self.parts is None:
            return self.path
        places = (self.path / part for part in self.parts)
        paths = (
            p for place in places for p in (sorted(place.iterdir()) if place.is_dir() else [place])
        )
        files = (path for path in paths if not path.is_dir() and not is_clutter(path.name))
        return FileSet(self.path, [file.relative_to(self.path).as_posix() for file in files])

    def read(self) -> CTVolume:
        return read_ct(
            self.source(),
            series=self.series,
            orientation=self.orientation,
            hu_offset=self.hu_offset,
            window=self.window,
            age_years=self.age_years,
            sex=self.sex,
        )


def state_folder() -> Path:
    """The folder, which only the user can open, for what must not travel with a result."""
    folder = user_state_path("pneumoct", appauthor=False)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def remember_scan(result: Result, place: ScanPlace) -> None:
    """Without a state folder that can be written, the user is asked for the scan later."""
    model = place.model and Path(os.path.abspath(place.model))
    place = replace(place, path=Path(os.path.abspath(place.path)), model=model)
    others = [other for other in remembered_places(result) if other != place]
    entry = [asdict(own) for own in (place, *others)][:_REMEMBERED_PLACES]
    with suppress(OSError, OutputError):
        publish_file(_entry(result), json.dumps(entry, default=str), overwrite=True)


def remembered_places(result: Result) -> list[ScanPlace]:
    """The latest first. A scan may have been analysed from several copies, some of them gone."""
    try:
        return [
            ScanPlace(**own | {key: Path(own[key]) for key in ("path", "model") if own[key]})
            for own in json.loads(_entry(result).read_bytes())
        ]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def find_scan(
    stored: StoredResult,
    scan: str | os.PathLike[str] | ScanPlace | None = None,
    *,
    keyword: str = "scan",
) -> CTVolume:
    """The result's scan, read as it was then: from `scan`, or else from where it lay.

    A `scan` that proves right is remembered. `keyword` is what errors call that argument.
    """
    places = remembered = remembered_places(stored)
    if scan is None and not remembered:
        raise InputError(f"It is not known where this result's scan lies. Give it as `{keyword}`.")
    if scan is not None:
        given = scan if isinstance(scan, ScanPlace) else ScanPlace(Path(scan))
        places = list(_readings(stored, given, remembered[0] if remembered else None))
    errors = []
    for place in places:
        try:
            with ThreadPoolExecutor(1) as beside:
                # The check needs the masks, which take as long to read as the scan.
                beside.submit(lambda: stored.masks)
                ct = place.read()
            ct = as_scan_of(stored, ct)
        except (InputError, OSError) as error:
            errors.append(error)
            continue
        if [place] != remembered[:1]:
            remember_scan(stored, place)
        return ct
    advice = "" if scan else f" If the scan has moved, give it as `{keyword}`."
    raise InputError(f"{errors[0]}{advice}") from errors[0]


def as_scan_of(stored: StoredResult, ct: CTVolume) -> CTVolume:
    """The scan with what the result knows of its history. Any other scan is refused."""
    if not is_same_scan(stored, ct):
        raise InputError("This is not the scan that the result was measured on.")
    history = (note for note in stored.notes if note.code in _HISTORY_NOTES)
    return replace(ct, notes=tuple(dict.fromkeys((*history, *ct.notes))))


def is_same_scan(stored: StoredResult, ct: CTVolume) -> bool:
    """By the grid, and by the lungs' mean density, which every release has stored in full."""
    source = stored.document.provenance
    if sorted(source.size) != sorted(ct.hu.shape):
        return False
    masks = stored.masks
    if not all(
        mask.geometry.to_canonical().matches(ct.input_grid.header.to_canonical())
        for name, mask in masks.items()
        if name not in stored.edited
    ):
        return False
    measured = [name for name in ("lobes", "lungs") if name in masks.keys() - stored.edited]
    if not measured or stored.lungs.mean_hu is None:
        if source.scan_code:
            return source.scan_code == scan_code(ct)
        return bool(np.allclose(sorted(source.spacing_mm), sorted(ct.geometry.spacing_mm)))
    total_hu, voxels = 0.0, 0
    for plane, lungs in zip(ct.hu, ct.aligned(masks[measured[0]]), strict=True):
        inside = plane[lungs > 0]
        total_hu, voxels = total_hu + inside.sum(dtype=float), voxels + len(inside)
    return math.isclose(total_hu / max(voxels, 1), stored.lungs.mean_hu, abs_tol=_SAME_MEAN_HU)


def _entry(result: Result) -> Path:
    answer = result.classification
    figures = [result.lungs.volume_ml, result.lungs.mean_hu, answer and answer.model_sha256]
    return state_folder() / "scans" / f"{text_sha256(json.dumps(figures))[:32]}.json"


def _readings(
    stored: StoredResult, given: ScanPlace, remembered: ScanPlace | None
) -> Iterator[ScanPlace]:
    """The ways in which the scan may have been read, the likeliest first."""
    if remembered:
        yield replace(remembered, path=given.path, parts=given.parts)
    source, place = stored.document.provenance, _with_stated_options(stored, given)
    if remembered:
        place, given = (
            replace(own, model=remembered.model, covariates=own.covariates or remembered.covariates)
            for own in (place, given)
        )
    series = [given.series]
    if given.series is None and not is_volume_file(given.path):
        series = [source.series_number, source.series_description, None]
    for one in dict.fromkeys(series):
        yield replace(place, series=one)
    if place != given:
        # It may be a converted copy, which needs none of the options.
        yield given


def _with_stated_options(stored: StoredResult, place: ScanPlace) -> ScanPlace:
    """What the user stated about the scan, which a result records in its notes and features."""
    for note in stored.notes:
        if note.code == Code.ORIENTATION_STATED and (
            axes := re.search(r"\b[A-Z]{3}\b", note.message)
        ):
            place = replace(place, orientation=axes[0])
        elif note.code == Code.INTENSITY_STATED:
            if window := re.search(f"level {_NUMBER} and width {_NUMBER}", note.message):
                place = replace(place, window=(float(window[1]), float(window[2])))
            elif offset := re.match(f"{_NUMBER} was added", note.message):
                place = replace(place, hu_offset=float(offset[1]))
    features: Mapping[str, Any] = stored.radiomics or {}
    age_years = features.get("age") if place.age_years is None else place.age_years
    return replace(place, age_years=age_years, sex=place.sex or features.get("sex"))
