"""Finding the scan of a stored result again.

A result does not hold its scan's path, since paths hold names. That is remembered in the user's
private state folder, by the scan's code. So a result can be moved or renamed, and whoever is given
it learns nothing. What is remembered is only a hint: each scan is checked against the result.
"""

import json
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_state_path

from pneumoct.analysis.result import Analysis, Result
from pneumoct.analysis.steps import scan_code
from pneumoct.errors import InputError, OutputError
from pneumoct.io.dicom.files import FileSet, is_clutter
from pneumoct.io.output import publish_file, text_sha256
from pneumoct.io.reading import read_ct
from pneumoct.io.volume_files import is_volume_file
from pneumoct.notes import Code
from pneumoct.results.migration import key_in_version_0_4
from pneumoct.results.stored import StoredResult
from pneumoct.volume.images import CTVolume, ReadOptions

# The lungs of two scans differ by far more, and two readings of one scan by rounding alone.
_SAME_MEAN_HU = 0.005
# What reading the scan again cannot tell.
_HISTORY_NOTES = (Code.SIMULATED, Code.TRANSFER_INTERRUPTED)
_HINTS_KEPT = 8

Series = str | int | None


@dataclass(frozen=True)
class ScanLocation:
    """`parts` are the folders (not their subfolders) and files under `path` that make up a study.
    Without them, `path` is the whole input."""

    path: Path
    parts: list[str] | None = None
    series: Series = None

    def source(self) -> Path | FileSet:
        if self.parts is None:
            return self.path
        places = (self.path / part for part in self.parts)
        paths = (
            p for place in places for p in (sorted(place.iterdir()) if place.is_dir() else [place])
        )
        files = (path for path in paths if not path.is_dir() and not is_clutter(path.name))
        return FileSet(self.path, [file.relative_to(self.path).as_posix() for file in files])

    def read(self, options: ReadOptions, masks: Iterable[Path] = ()) -> CTVolume:
        return read_ct(self.source(), series=self.series, masks=masks, **vars(options))


def hints(key: str) -> list[dict[str, Any]]:
    """What is remembered under a key, the latest first."""
    with suppress(OSError, ValueError, TypeError):
        return [hint for hint in json.loads(_hints_file(key).read_bytes()) if "path" in hint]
    return []


def remember(key: str, location: ScanLocation) -> None:
    """Without a state folder that can be written, the user is asked for the path later."""
    hint = asdict(location) | {"path": os.path.abspath(location.path)}
    if (known := hints(key))[:1] != [hint]:
        kept = [hint, *(other for other in known if other != hint)][:_HINTS_KEPT]
        with suppress(OSError, OutputError):
            publish_file(_hints_file(key), json.dumps(kept), overwrite=True)


def remember_scan(result: Result, location: ScanLocation) -> None:
    key = result.document.provenance.scan_code or key_in_version_0_4(result)
    if isinstance(result, Analysis) and result.ct.dicom and location.series is None:
        # A mask may have chosen a series that the rule would not.
        remember(key, replace(location, series=result.ct.dicom.series_key))
    remember(key, location)


def remembered_locations(result: Result) -> list[ScanLocation]:
    """A scan may have been analysed from several copies, some of them gone."""
    locations = [
        ScanLocation(Path(hint["path"]), hint.get("parts"), hint.get("series"))
        for key in filter(None, (result.document.provenance.scan_code, key_in_version_0_4(result)))
        for hint in hints(key)
    ]
    return [one for index, one in enumerate(locations) if one not in locations[:index]]


def find_scan(
    stored: StoredResult,
    scan: str | os.PathLike[str] | ScanLocation | None = None,
    *,
    keyword: str = "scan",
) -> CTVolume:
    """The result's scan, read as it was then: from `scan`, or else from where it lay.

    `keyword` is what errors call that argument.
    """
    locations = remembered_locations(stored)
    if scan is not None:
        given = scan if isinstance(scan, ScanLocation) else ScanLocation(Path(scan))
        locations = [replace(given, series=one) for one in _series(stored, given, locations)]
    else:
        # An early release did not remember the series, and its rule may have chosen another.
        unnamed = [one for one in locations if one.series is None and not is_volume_file(one.path)]
        locations += [replace(one, series=key) for one in unnamed for key in _series_keys(stored)]
    if not locations:
        raise InputError(f"It is not known where this result's scan lies. Give it as `{keyword}`.")
    stated, errors = stored.read_options, []
    # A converted copy needs none of the options that the first file did.
    converted = ReadOptions(age_years=stated.age_years, sex=stated.sex)
    for options, location in product(dict.fromkeys((stated, converted)), locations):
        try:
            with ThreadPoolExecutor(1) as beside:
                # The check needs the masks, which take as long to read as the scan.
                beside.submit(lambda: stored.masks)
                ct = location.read(options)
            ct = as_scan_of(stored, replace(ct, read_options=stated))
        except (InputError, OSError) as error:
            errors.append(error)
            continue
        # A save will give the result the code of its scan, if it has none yet.
        remember(scan_code(ct), location)
        remember_scan(stored, location)
        return ct
    advice = "" if scan else f" If the scan has moved, give it as `{keyword}`."
    raise InputError(f"{errors[0]}{advice}") from errors[0]


def read_series_of(stored: StoredResult, read: Callable[[Series], CTVolume]) -> CTVolume | None:
    """The result's scan, if it is among the series that `read` can be asked for."""
    for key in _series_keys(stored):
        with suppress(InputError):
            if is_same_scan(stored, ct := read(key)):
                return ct
    return None


def as_scan_of(stored: StoredResult, ct: CTVolume) -> CTVolume:
    """The scan with what the result knows of its history. Any other scan is refused."""
    if not is_same_scan(stored, ct):
        raise InputError("This is not the scan that the result was measured on.")
    return with_history(stored, ct)


def with_history(stored: StoredResult, ct: CTVolume) -> CTVolume:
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


def _series(
    stored: StoredResult, given: ScanLocation, remembered: list[ScanLocation]
) -> list[Series]:
    """The ways in which the result's series may be chosen at `given`, the likeliest first."""
    if given.series is not None or is_volume_file(given.path):
        return [given.series]
    keys = (*(one.series for one in remembered[:1]), *_series_keys(stored), None)
    return list(dict.fromkeys(keys))


def _series_keys(stored: StoredResult) -> list[str | int]:
    source = stored.document.provenance
    key = source.inputs.series if source.inputs else None
    keys = dict.fromkeys((key, source.series_number, source.series_description))
    return [key for key in keys if key is not None]


def _hints_file(key: str) -> Path:
    folder = user_state_path("pneumoct", appauthor=False)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / "scans" / f"{text_sha256(key)[:32]}.json"
