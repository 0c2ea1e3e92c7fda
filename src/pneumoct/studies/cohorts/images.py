"""The cases of an image classifier: scans, folders of pictures or single ones, prepared once."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from pneumoct.classify.signatures import image_signature
from pneumoct.classify.views import Preparation, Views, picture_lungs
from pneumoct.errors import InputError
from pneumoct.io.cache import cached
from pneumoct.io.pictures import picture_files, read_pictures
from pneumoct.io.reading import read_ct
from pneumoct.io.table import Table
from pneumoct.notes import Code
from pneumoct.progress import Progress
from pneumoct.segment.pictures import grey_anchors
from pneumoct.studies.cohorts.cohort import Cohort, each_input, table_cohort, with_measured
from pneumoct.studies.cohorts.scans import CaseFiles, ScanFeatures

Prepared = tuple[Views, ScanFeatures]


@dataclass(frozen=True, eq=False)
class ImageCohort:
    """`views` goes row for row with the cohort."""

    cohort: Cohort
    views: list[Views]
    preparation: Preparation


def has_pictures(table: Table) -> bool:
    return any(picture_files(path) for path in table.paths("path") if path)


def load_image_cohort(
    table: Table, preparation: Preparation, cache: Path | None, progress: Progress
) -> ImageCohort:
    if "path" not in table.headings:
        raise InputError(f"{table.path.name} needs a 'path' column, of scans or pictures.")
    cohort = table_cohort(table, {})
    views, facts = zip(
        *each_input(table, partial(_cached, preparation, cache), progress), strict=True
    )
    return ImageCohort(with_measured(cohort, facts), list(views), preparation)


def _cached(preparation: Preparation, cache: Path | None, case: CaseFiles) -> Prepared:
    key = ["views", asdict(preparation), case.state()]
    return cached(cache, key, lambda: _prepare(preparation, cache, case))


def _prepare(preparation: Preparation, cache: Path | None, case: CaseFiles) -> Prepared:
    if not (files := picture_files(case.path)):
        return _prepare_scan(preparation, case)
    if case.masks or case.series:
        raise InputError("Masks and 'series' go with scans, not with pictures.")
    grey, (rows, columns) = read_pictures(files)
    air, tissue = grey_anchors(grey)
    lungs = cached(cache, ["picture lungs", case.state()], lambda: picture_lungs(grey))
    return preparation.of_pictures(grey, lungs), ScanFeatures(
        {"age": None, "sex": None},
        [Code.INTENSITY_STATED.value],
        {"scanner": None, "kernel": None},
        {"slices": len(grey), "rows": rows, "columns": columns, "air": air, "tissue": tissue},
        image_signature(grey).tolist(),
    )


def _prepare_scan(preparation: Preparation, case: CaseFiles) -> Prepared:
    ct = read_ct(case.path, series=case.series)
    result, facts = case.analysed(ct), ct.acquisition
    if result.severity.withheld:
        raise InputError(result.severity.withheld)
    about = ScanFeatures.of(ct, {"age": facts.age_years, "sex": facts.sex}, result.notes)
    return preparation.of_scan(ct, result.segmentation.lungs), about
