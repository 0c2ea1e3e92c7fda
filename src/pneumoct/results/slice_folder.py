"""The affected share of slice pictures, which have no HU, no scale and no lobes.

`slices` writes a row and an overlay for each picture.
"""

import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pneumoct.analysis.document import NOTICE
from pneumoct.drawing import overlaid
from pneumoct.errors import InputError, NoLungsError
from pneumoct.io.output import OutputFolder
from pneumoct.io.pictures import pictures_under, read_slice
from pneumoct.io.table_writer import csv_text
from pneumoct.measure.kinds import classify_lesions
from pneumoct.progress import Progress, silent
from pneumoct.segment.pictures import WORKING_PIXELS, estimated_hu, find_in_picture, is_inverted
from pneumoct.segment.segmenter import Segmenter, shipped_segmenter
from pneumoct.segment.working_grid import PIXEL_MM
from pneumoct.version import __version__
from pneumoct.volume.anatomy import Lesion
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import LESIONS, LOBES

# Less than this share of a picture is the lungs' very tip, or no lung.
_LEAST_LUNG_SHARE = 0.002


@dataclass(frozen=True)
class PictureFigures:
    """One picture's row. Shares are of its lungs, and None where `problem` says why.

    `lung_percent` is the lungs' share of the picture, by which pictures of one scan are weighed.

    >>> lungs, lesions = np.ones((2, 2), bool), np.array([[0, 0], [1, 2]])
    >>> picture_figures("slice.png", lungs, lesions, "overlay-1.png").opacity_percent
    50.0
    """

    file: str
    opacity_percent: float | None = None
    ground_glass_percent: float | None = None
    consolidation_percent: float | None = None
    lung_percent: float | None = None
    overlay: str | None = None
    problem: str | None = None


def segment_picture(grey: Array, segmenter: Segmenter) -> tuple[Array, Array]:
    """Binary lungs, and lesions numbered by kind. The window is told from the picture itself."""
    hu = estimated_hu(grey[None])[0]
    if is_inverted(grey):
        raise InputError(
            "The picture's middle is dark, so its greys are inverted or it is no whole chest. "
            "Save it with air dark and tissue bright."
        )
    lungs, lesions = find_in_picture(segmenter.both_ways, hu)
    if lungs.mean() < _LEAST_LUNG_SHARE:
        raise NoLungsError("No lungs found in the picture.")
    likely_pixel_mm = PIXEL_MM * WORKING_PIXELS / max(grey.shape)
    return lungs, classify_lesions(hu[None], lesions[None], (likely_pixel_mm,) * 3)[0]


def picture_figures(file: str, lungs: Array, lesions: Array, overlay: str) -> PictureFigures:
    percent = 100 * np.bincount(lesions[lungs], minlength=len(Lesion) + 1) / lungs.sum()
    return PictureFigures(
        file,
        opacity_percent=round(float(percent[1:].sum()), 2),
        ground_glass_percent=round(float(percent[Lesion.GROUND_GLASS]), 2),
        consolidation_percent=round(float(percent[Lesion.CONSOLIDATION]), 2),
        lung_percent=round(100 * float(lungs.mean()), 2),
        overlay=overlay,
    )


TABLE, RECORD = "slices.csv", "slices.json"
FORMAT, FORMAT_VERSION = "pneumoct-slices", 1
# The chest wall is shown for half of this part of the picture around the lungs.
_WALL_PARTS = 9


def measure_slices(
    pictures: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    segmenter: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[PictureFigures]:
    """Find the lungs and opacities of slice pictures, and write slices.csv and overlays.

    Args:
        pictures: One picture, or a folder that is searched to any depth.
        output: The folder to write.
        segmenter: The folder of a network to use in place of the shipped one.
        overwrite: Replace files that are not an untouched earlier output.
        progress: Called after each picture.

    >>> from pneumoct.demo.simulation import small_sample
    >>> hu = small_sample().hu
    >>> grey = ((hu[len(hu) // 2] + 1350) * 255.0 / 1500).clip(0, 255)
    >>> Image.fromarray(grey.astype("uint8")).save("slice.png")
    >>> [(row.file, row.overlay) for row in measure_slices("slice.png", "out")]
    [('slice.png', 'overlay-1.png')]
    """
    source = Path(pictures)
    files = [file for file in pictures_under(source) if not _is_earlier_overlay(file)]
    if not files:
        raise InputError(f"{source.name} holds only overlays that pneumoct drew.")
    overlays = [f"overlay-{n:0{len(str(len(files)))}}.png" for n in range(1, len(files) + 1)]
    folder = OutputFolder(Path(output), RECORD, dict.fromkeys((TABLE, *overlays)), overwrite)
    network = Segmenter.open(segmenter) if segmenter else shipped_segmenter()
    rows = []

    def write(staging: Path) -> None:
        for file, overlay in zip(files, overlays, strict=True):
            name = file.name if file == source else file.relative_to(source).as_posix()
            rows.append(_measured(file, name, network, staging / overlay))
            progress(len(rows), len(files))
        if all(row.problem for row in rows):
            raise InputError(f"No picture could be measured. {rows[0].problem}")
        columns = [field.name for field in fields(PictureFigures)]
        (staging / TABLE).write_text(csv_text([asdict(row) for row in rows], columns), "utf-8")

    record = {"format": FORMAT, "format_version": FORMAT_VERSION, "notice": NOTICE}
    folder.publish(record | {"version": __version__, "segmentation": network.sha256}, write)
    return rows


def _is_earlier_overlay(file: Path) -> bool:
    return file.match("overlay-*.png") and file.with_name(RECORD).is_file()


def _measured(file: Path, name: str, network: Segmenter, overlay: Path) -> PictureFigures:
    try:
        grey = read_slice(file)
        lungs, lesions = segment_picture(grey, network)
    except InputError as error:
        return PictureFigures(name, problem=str(error))
    # Away from the chest the overlay is blank: text that names the patient may be burnt in there.
    shown = np.where(_near(lungs), np.rint(grey), 0).astype(np.uint8)
    labels = {LOBES.name: lungs.astype(np.uint8), LESIONS.name: lesions}
    Image.fromarray(overlaid(shown, labels)).save(overlay, compress_level=1)
    return picture_figures(name, lungs, lesions, overlay.name)


def _near(lungs: Array) -> Array:
    outline = np.zeros(lungs.shape, np.uint8)
    hull = cv2.convexHull(cv2.findNonZero(lungs.view(np.uint8)))
    cv2.fillConvexPoly(outline, hull, 1)
    cv2.polylines(outline, [hull], True, 1, max(lungs.shape) // _WALL_PARTS)
    return outline > 0
