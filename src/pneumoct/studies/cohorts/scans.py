"""What a manifest's scans and pictures give a model, computed once and cached."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pneumoct.analysis import Analysis, analyze
from pneumoct.analysis.rows import measurements
from pneumoct.classify.covariates import Value
from pneumoct.classify.distribution import PICTURE_TRAITS, Traits, protocol_traits
from pneumoct.classify.signatures import image_signature
from pneumoct.classify.views import Preparation, Views, picture_lungs
from pneumoct.errors import InputError
from pneumoct.io.cache import cached
from pneumoct.io.pictures import picture_files, read_pictures
from pneumoct.io.reading import files_of, read_ct
from pneumoct.io.table import NONE, Table
from pneumoct.notes import Note
from pneumoct.progress import Progress
from pneumoct.radiomics.scans.regions import demographics
from pneumoct.radiomics.settings import Settings
from pneumoct.segment.models import shipped_digests
from pneumoct.segment.pictures import grey_anchors
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import STRUCTURES

_LISTED_FAILURES = 10

Measured = TypeVar("Measured")


@dataclass(frozen=True)
class CaseFiles:
    """One row's scan or pictures, with the user's masks by the keywords of `analyze`.

    `blank_masks` names the structures that the manifest states to be absent, and `removed` the
    lungs or lobes that a surgeon took.
    """

    path: Path
    masks: dict[str, Path]
    series: str | None
    blank_masks: tuple[str, ...] = ()
    removed: str = ""

    def analysed(self, radiomics: Settings | None = None) -> Analysis:
        ct = read_ct(self.path, series=self.series, masks=self.masks.values())
        masks: dict[str, Any] = self.masks | {
            name: ct.to_input_grid(np.zeros(ct.hu.shape, np.uint8)) for name in self.blank_masks
        }
        return analyze(ct, **masks, removed=self.removed, radiomics=radiomics or False)

    def state(self) -> list[object]:
        """Changes whenever the input or the shipped networks do, without reading them."""
        files = [
            (role, str(path), str(file.resolve()), (stat := file.stat()).st_size, stat.st_mtime_ns)
            for role, path in {"path": self.path, **self.masks}.items()
            for file in files_of(path)
        ]
        return [shipped_digests(), self.series, files, self.blank_masks, self.removed]


@dataclass(frozen=True, eq=False)
class MeasuredCase:
    """A case's `features` or `views`, with what the duplicate check and the shortcut audit need."""

    features: Mapping[str, Value]
    traits: Traits
    header: dict[str, str | None]
    trivial: dict[str, float]
    signature: Array
    measurements: Mapping[str, Value] = field(default_factory=dict)
    views: Views | None = None


def each_input(
    table: Table, measure: Callable[[CaseFiles], Measured], progress: Progress
) -> list[Measured]:
    """Every row is tried, so that one run names all that fail; none is dropped in silence."""
    scans, failures = [], []
    masks = {
        name: table.paths(name, keyword=NONE)
        for name in STRUCTURES
        if name == "lungs" or table.names_files(name)
    }
    series, removed = table.optional_texts("series"), table.optional_texts("removed")
    for row, path in enumerate(table.paths("path")):
        given = {name: mask for name in masks if (mask := masks[name][row])}
        blank = tuple(name for name in masks if table.texts(name)[row].casefold() == NONE)
        try:
            if path is None:
                raise InputError("the 'path' cell is empty.")
            scans.append(measure(CaseFiles(path, given, series[row] or None, blank, removed[row])))
        except InputError as error:
            failures.append(str(table.error(row, str(error))))
        progress(row + 1, len(table), "reading the cases")
    if failures:
        listed = "".join(f"\n  {failure}" for failure in failures[:_LISTED_FAILURES])
        raise InputError(
            f"{len(failures)} scan(s) cannot be measured. Mend or remove their rows:{listed}"
        )
    return scans


def scan_features(case: CaseFiles, settings: Settings | None, cache: Path | None) -> MeasuredCase:
    """Without `settings`, the scan is only measured."""
    key = ["measured", settings and settings.to_dict(), case.state()]
    return cached(cache, key, lambda: _extract(case, settings))


def case_views(case: CaseFiles, preparation: Preparation, cache: Path | None) -> MeasuredCase:
    key = ["views", asdict(preparation), case.state()]
    return cached(cache, key, lambda: _prepare(case, preparation, cache))


def _extract(case: CaseFiles, settings: Settings | None) -> MeasuredCase:
    result = case.analysed(settings)
    if not settings:
        return _measured(result, result.notes)
    features = result.whole_lung_features()
    return replace(_measured(result, features.notes), features=dict(features))


def _prepare(case: CaseFiles, preparation: Preparation, cache: Path | None) -> MeasuredCase:
    if not (files := picture_files(case.path)):
        result = case.analysed()
        if result.severity.withheld:
            raise InputError(result.severity.withheld)
        views = preparation.of_scan(result.ct, result.segmentation.lungs)
        return replace(_measured(result, result.notes), views=views, measurements={})
    if case.masks or case.series:
        raise InputError("Masks and 'series' go with scans, not with pictures.")
    grey, (rows, columns) = read_pictures(files)
    air, tissue = grey_anchors(grey)
    lungs = cached(cache, ["picture lungs", case.state()], lambda: picture_lungs(grey))
    return MeasuredCase(
        {"age": None, "sex": None},
        PICTURE_TRAITS,
        {"scanner": None, "kernel": None},
        {"slices": len(grey), "rows": rows, "columns": columns, "air": air, "tissue": tissue},
        image_signature(grey),
        views=preparation.of_pictures(grey, lungs),
    )


def _measured(result: Analysis, notes: Iterable[Note]) -> MeasuredCase:
    ct, header = result.ct, result.ct.acquisition
    top_rows = ct.hu[::4, : max(2, ct.hu.shape[1] // 40)]
    air = top_rows[top_rows < -800] if (top_rows < -800).any() else top_rows
    # What can be told without looking at the patient.
    trivial = {
        **dict(zip(("slices", "rows", "columns"), ct.hu.shape, strict=True)),
        "slice spacing": ct.geometry.spacing_mm[0],
        "pixel size": ct.geometry.spacing_mm[2],
        "brightness outside the body": float(np.mean(air, dtype=float)),
        "noise outside the body": float(np.std(air, dtype=float)),
    }
    return MeasuredCase(
        demographics(ct),
        protocol_traits((note.code for note in notes), header.kernel),
        {"scanner": header.scanner, "kernel": header.kernel},
        trivial,
        image_signature(ct.hu),
        measurements(result.document),
    )
