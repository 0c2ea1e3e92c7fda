"""The lobes and lesions as a DICOM SEG. Its segments are BINARY, since lesions overlap lobes."""

import highdicom
import numpy as np
from highdicom.seg import Segmentation, SegmentDescription
from highdicom.sr import CodedConcept

from pneumoct.analysis import Analysis
from pneumoct.report.dicom import codes
from pneumoct.report.dicom.source import Source
from pneumoct.report.pictures import LESION_COLOURS, LOBE_COLOURS
from pneumoct.version import __version__
from pneumoct.volume.anatomy import Lesion, Lobe

SERIES_NUMBER = 9001


def to_segmentation(analysis: Analysis, source: Source) -> Segmentation:
    """Segments 1 to 5 are the lobes, 6 is ground glass and 7 consolidation; some may be empty."""
    lobes, lesions = (analysis.masks[name].labels for name in ("lobes", "lesions"))
    images, slices = source.images, source.slices
    if len(images) > 1:
        # Slices without lung would only cost memory.
        kept = np.flatnonzero(lobes.max(axis=(1, 2))[slices])
        images, slices = [images[index] for index in kept], slices[kept]
    layers = [(lobes, lobe.value) for lobe in Lobe] + [(lesions, kind.value) for kind in Lesion]
    # Segment by segment in memory, which is how they are read back out.
    pixels = np.zeros((len(layers), len(slices), *lobes.shape[1:]), np.uint8)
    for frames, (labels, value) in zip(pixels, layers, strict=True):
        for frame, index in zip(frames, slices, strict=True):
            frame[...] = index >= 0 and labels[index] == value
    return Segmentation(
        images,
        np.moveaxis(pixels, 0, -1),
        "BINARY",
        [_lobe(lobe) for lobe in Lobe] + [_lesion(kind) for kind in Lesion],
        content_label="LOBES_OPACITIES",
        content_description=f"Lobes and opacities; {codes.RESEARCH_USE}",
        content_qualification="RESEARCH",
        **codes.new_series(SERIES_NUMBER, "lobes and opacities"),
    )


def _lobe(lobe: Lobe) -> SegmentDescription:
    segment = _segment(
        lobe.value, f"{lobe.title_text} lobe", codes.ANATOMY, codes.LOBES[lobe], LOBE_COLOURS[lobe]
    )
    if lobe is not Lobe.RIGHT_MIDDLE:
        side = CodedConcept.from_code(codes.SIDES[lobe.side])
        segment.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [
            side
        ]
    return segment


def _lesion(kind: Lesion) -> SegmentDescription:
    code = codes.LESIONS[kind]
    return _segment(len(Lobe) + kind, code.meaning, codes.ABNORMALITY, code, LESION_COLOURS[kind])


def _segment(
    number: int, label: str, category: codes.Code, kind: codes.Code, rgb: tuple[int, int, int]
) -> SegmentDescription:
    algorithm = highdicom.AlgorithmIdentificationSequence(
        "pneumoct", codes.ARTIFICIAL_INTELLIGENCE, __version__
    )
    return SegmentDescription(
        number,
        label,
        category,
        kind,
        "AUTOMATIC",
        algorithm,
        tracking_uid=highdicom.UID(),
        tracking_id=label,
        anatomic_regions=[codes.LUNG],
        display_color=highdicom.color.CIELabColor.from_rgb(*rgb),
    )
