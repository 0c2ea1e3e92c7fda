"""One scan's row of radiomics features, as a file."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from pneumoct.errors import InputError
from pneumoct.io.masks import MaskSource
from pneumoct.io.output import check_file, publish_file
from pneumoct.io.reading import ScanSource, read_ct
from pneumoct.io.table_writer import csv_text
from pneumoct.progress import Progress, silent
from pneumoct.radiomics import Features, Settings
from pneumoct.radiomics.scans.extraction import features_under, load_libraries
from pneumoct.volume.feature_regions import EACH_LABEL


def write_features(
    scan: ScanSource,
    output: str | os.PathLike[str],
    settings: Settings | None = None,
    *,
    mask: MaskSource | None = None,
    label: int | str | None = None,
    region: str | None = None,
    segmenter: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **reading: Any,
) -> Features:
    """Extract a scan's features, and write them with their settings as one CSV row.

    Args:
        scan: Anything that `read_ct` takes. With a mask it may also be MR or PET.
        output: The CSV file to write.
        settings: The default is the radiomics paper's.
        mask, label, region: As for `radiomics.extract`. Without a mask the scan is segmented, and
            `region` lists the `regions` of the settings, with commas.
        segmenter: The folder of a network to segment it with.
        overwrite: Replace the file.
        progress: Called before each of the two steps, and after the last.
        reading: The options of `read_ct`.

    >>> from pneumoct.studies.samples import write_masked_scan
    >>> _ = write_masked_scan(".")
    >>> quick = Settings(voxel_mm=None, families=["firstorder"])
    >>> row = write_features("path.nii", "row.csv", quick, mask="lesions.nii", region="lesions")
    >>> row.settings["region"], row["firstorder_Minimum_5"] > -600
    ('lesions', True)
    """
    if mask is None and label is not None:
        raise InputError("`label` needs `mask`.")
    if mask is not None and segmenter:
        raise InputError("`segmenter` has no effect with `mask`.")
    settings = settings or Settings()
    if mask is None and region:
        settings = replace(settings, regions=[region])
    if mask is None and EACH_LABEL in settings.for_analysis().regions:
        raise InputError(f"The region {EACH_LABEL} needs `mask`.")
    check_file(Path(output), overwrite=overwrite)
    progress(0, 2, "Reading the scan")
    if mask is None:
        from pneumoct.analysis import analyze

        ct = read_ct(scan, **reading)
        progress(1, 2, "Extracting the features")
        row = analyze(ct, radiomics=settings, segmenter=segmenter).whole_lung_features()
    else:
        with ThreadPoolExecutor(1) as beside:
            beside.submit(load_libraries, for_lungs=label is None and not region)
            progress(1, 2, "Extracting the features")
            row = features_under(scan, mask, settings, label, region, reading)
    publish_file(Path(output), csv_text([row.to_row()]), overwrite=overwrite)
    progress(2, 2)
    return row
