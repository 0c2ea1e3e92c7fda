"""The measurements as a structured report (TID 1500), which is UNVERIFIED."""

from typing import Any

import highdicom
import numpy as np
from highdicom import sr
from highdicom.seg import Segmentation
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from pneumoct.analysis import NOTICE, Analysis
from pneumoct.analysis.rows import figures_by_region
from pneumoct.io.cohort_columns import BAND_PREFIX, BOTH_LUNGS
from pneumoct.report.dicom import codes
from pneumoct.report.dicom.segmentation import Segments
from pneumoct.report.dicom.source import SourceImages
from pneumoct.volume.anatomy import Lesion, Lobe, Pleura
from pneumoct.volume.structures import (
    AIRWAYS,
    ANATOMY,
    LOBES,
    LUNGS,
    PLEURA,
    VESSELS,
    Part,
    Structure,
)

SERIES_NUMBER = 9002

_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_CONTAINS = "CONTAINS"

Figures = dict[str, Any]


def to_structured_report(
    analysis: Analysis, source: SourceImages, segmentation: Segmentation, segments: Segments
) -> sr.ComprehensiveSR:
    """One group for each segment, in the SEG's order, and no other group.

    3D Slicer pairs the groups with the segments that it loaded by their order alone. So what
    has no segment, such as one lung's totals, stands in the last group, that of both lungs.
    """
    groups = [
        _group(number, *shown, source, segmentation) for number, shown in enumerate(segments, 1)
    ]
    device = sr.DeviceObserverIdentifyingAttributes(
        generate_uid(entropy_srcs=["pneumoct"]), name="pneumoct"
    )
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(_DEVICE, device)),
        codes.CHEST_CT,
        groups,
    )
    scheme = highdicom.coding_schemes.CodingSchemeIdentificationItem(
        codes.PRIVATE_SCHEME, name="pneumoct measurements"
    )
    report = sr.ComprehensiveSR(
        [segmentation],
        content,
        is_complete=True,
        is_verified=False,
        coding_schemes=[scheme],
        **codes.new_series(SERIES_NUMBER, "measurements"),
    )
    report.PertinentOtherEvidenceSequence = [_source_evidence(segmentation)]
    # The figures go in only now, because highdicom copies and parses all that it is given.
    written = report.ContentSequence[-1].ContentSequence
    regions = figures_by_region(analysis.document, zones=False)
    concepts = codes.MEASUREMENTS | {
        f"{BAND_PREFIX}{name}_percent": codes.band_share(band)
        for name, band in analysis.document.provenance.settings.bands.items()
    }
    for group, shown in zip(written, segments, strict=True):
        group.ContentSequence.extend(_measurements(_figures(analysis, regions, *shown), concepts))
    written[-1].ContentSequence.extend(_statements(analysis))
    return report


def _source_evidence(segmentation: Segmentation) -> Dataset:
    study, series, images = Dataset(), Dataset(), segmentation.ReferencedSeriesSequence[0]
    series.SeriesInstanceUID = images.SeriesInstanceUID
    series.ReferencedSOPSequence = images.ReferencedInstanceSequence
    study.StudyInstanceUID, study.ReferencedSeriesSequence = segmentation.StudyInstanceUID, [series]
    return study


def _group(
    number: int, structure: Structure, part: Part, source: SourceImages, segmentation: Segmentation
) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    segment = segmentation.SegmentSequence[number - 1]
    series = sr.SourceSeriesForSegmentation(source.header.SeriesInstanceUID)
    site = sr.CodedConcept(*(part.term if structure.category is ANATOMY else structure.region))
    return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
        referenced_segment=sr.ReferencedSegment(
            segmentation.SOPClassUID, segmentation.SOPInstanceUID, number, source_series=series
        ),
        finding_type=sr.CodedConcept(*part.term),
        finding_sites=[
            sr.FindingSite(site, laterality=codes.SIDES[part.side] if part.side else None)
        ],
    )


def _measurements(
    figures: Figures, concepts: dict[str, tuple[Code, Code]]
) -> list[sr.NumContentItem]:
    return [
        sr.NumContentItem(concept, round(figures[key], 3), unit, relationship_type=_CONTAINS)
        for key, (concept, unit) in concepts.items()
        if figures.get(key) is not None
    ]


def _statements(analysis: Analysis) -> list[sr.ContentItem]:
    """Which lungs are involved, the findings, and the notes."""
    items: list[sr.ContentItem] = []
    if analysis.distribution and (
        side := codes.INVOLVED_SIDES.get(analysis.distribution.laterality)
    ):
        items.append(sr.CodeContentItem(codes.OPACITY_SIDES, side, _CONTAINS))
    if analysis.findings:
        items.append(sr.TextContentItem(codes.FINDINGS, " ".join(analysis.findings), _CONTAINS))
    withheld = (tree.withheld for tree in (analysis.airways, analysis.vessels) if tree)
    comments = (NOTICE, *(note.message for note in analysis.notes), *filter(None, withheld))
    return items + [sr.TextContentItem(codes.COMMENT, words, _CONTAINS) for words in comments]


def _figures(
    analysis: Analysis, regions: dict[str, Figures], structure: Structure, part: Part
) -> Figures:
    """By the keys of `codes.MEASUREMENTS`."""
    if structure is LUNGS:
        return _figures_of_both_lungs(analysis, regions)
    if structure is LOBES:
        return regions[Lobe(part.label).key]
    if structure is AIRWAYS:
        voxels = np.count_nonzero(analysis.segmentation.airways == int(part.label))
        return {"volume_ml": voxels * analysis.ct.geometry.voxel_ml}
    if structure is VESSELS:
        return {"volume_ml": regions[BOTH_LUNGS]["vessels_volume_ml"]}
    if structure is PLEURA:
        key = f"{Pleura(part.label).name.lower()}_ml"
        sides = {
            f"{side}_volume_ml": getattr(of_side, key) for side, of_side in analysis.sides.items()
        }
        return {"volume_ml": sum(sides.values())} | sides
    share = getattr(analysis.lungs, f"{Lesion(part.label).name.lower()}_percent")
    return {"volume_ml": analysis.lungs.volume_ml * share / 100}


def _figures_of_both_lungs(analysis: Analysis, regions: dict[str, Figures]) -> Figures:
    figures = regions[BOTH_LUNGS] | vars(analysis.severity)
    for side in analysis.sides:
        figures |= {f"{side}_{key}": value for key, value in regions[f"{side}_lung"].items()}
    if analysis.distribution:
        figures |= {f"zone_{key}": value for key, value in vars(analysis.distribution).items()}
    if foci := analysis.foci:
        figures["foci_count"] = foci.count
        figures |= {
            f"focus_{rank}_ml": focus.volume_ml for rank, focus in enumerate(foci.largest, 1)
        }
    return figures
