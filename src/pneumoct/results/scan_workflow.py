"""From a scan to its result folder."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pneumoct.analysis import Analysis, analyze
from pneumoct.analysis.given_masks import LesionKinds
from pneumoct.analysis.result import stored_notes
from pneumoct.errors import InputError
from pneumoct.io.reading import read_ct
from pneumoct.io.result_files import result_folder
from pneumoct.progress import Progress, silent
from pneumoct.radiomics.settings import Settings
from pneumoct.results.corrections import is_corrected
from pneumoct.results.remeasure import kept_corrections
from pneumoct.results.result_folder import require_first_masks, write_result
from pneumoct.results.scans import ScanPlace, remember_scan
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import STRUCTURES


def analyze_scan(
    scan: Any,
    output: str | os.PathLike[str],
    *,
    radiomics: Settings | bool = False,
    region_mask: Any = None,
    model: Any = None,
    covariates: Mapping[str, Any] | None = None,
    segmenter: Any = None,
    lesion_kinds: LesionKinds | None = None,
    removed: str | Iterable[str] = (),
    pdf: bool = False,
    dicom: bool = False,
    label: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> Analysis:
    """Read a scan, analyse it and write its result, as `pneumoct analyze` does.

    If a reader has corrected the result in `output`, their masks are kept and measured again.

    Args:
        scan: A `CTVolume`, or anything that `read_ct` takes.
        output: The folder to write. It is checked before any work is done.
        radiomics, region_mask, model, covariates, segmenter, lesion_kinds, removed: As for
            `analyze`.
        pdf, dicom, label, overwrite: As for `write_result`.
        progress: Called before each of the three steps, and after the last.
        options: Your own masks, as for `analyze`, and the options of `read_ct`.

    >>> from pneumoct.demo.simulation import small_sample
    >>> analyze_scan(small_sample(), "out").severity.maximum
    25
    """
    given = {name: value for name, value in options.items() if value is not None}
    masks = {name: given.pop(name) for name in STRUCTURES if name in given}
    if segmenter and {"lesions", "pleura"} <= masks.keys() and masks.keys() & {"lungs", "lobes"}:
        raise InputError("`segmenter` has no effect, since all that it finds is given.")
    has_features = bool(radiomics) or region_mask is not None
    if "sex" in given and not (has_features or model):
        raise InputError("`sex` has no effect without `radiomics` or `model`.")
    if given and isinstance(scan, CTVolume):
        raise InputError(f"`{min(given)}` has no effect on a scan that is already read.")
    result_folder(output, overwrite=overwrite, radiomics=has_features, pdf=pdf, dicom=dicom).check()
    progress(0, 3, "Reading the scan")
    ct = scan if isinstance(scan, CTVolume) else read_ct(scan, **given)
    if dicom:
        from pneumoct.report.dicom.source import require_origin

        require_origin(ct)
    stated = {"lesion_kinds": lesion_kinds, "removed": removed, **masks}
    if is_corrected(Path(output)):
        progress(1, 3, "Measuring the masks that a reader has corrected, which are kept")
    else:
        progress(1, 3, "Segmenting and measuring")
    wanted = {
        "radiomics": radiomics,
        "region_mask": region_mask,
        "model": model,
        "covariates": covariates,
    }
    result = kept_corrections(ct, Path(output), **wanted)
    if result is None:
        result = analyze(ct, segmenter=segmenter, **wanted, **stated)
    elif masks or removed:
        require_first_masks(ct, Path(output), stated)
    progress(2, 3, "Writing the result")
    if isinstance(scan, str | os.PathLike):
        classifier = Path(model) if isinstance(model, str | os.PathLike) else None
        remember_scan(
            result,
            ScanPlace(Path(scan), model=classifier, covariates=dict(covariates or {}), **given),
        )
    result = result.revised(label=label or result.document.label)
    notes = write_result(result, output, overwrite=overwrite, pdf=pdf, dicom=dicom)
    progress(3, 3)
    return result.revised(notes=stored_notes(notes))
