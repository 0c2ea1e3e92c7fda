"""The measurements as a structured report (TID 1500), which is UNVERIFIED."""

from typing import Any

import numpy as np
from pydicom.uid import ComprehensiveSRStorage, generate_uid

from pneumoct.analysis import NOTICE, Analysis
from pneumoct.analysis.rows import figures_by_region
from pneumoct.io.cohort_columns import BAND_PREFIX, BOTH_LUNGS
from pneumoct.report.dicom import codes
from pneumoct.report.dicom.encoding import Attributes
from pneumoct.report.dicom.instances import new_instance, reference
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
    Term,
)

SERIES_NUMBER = 9002

_CONTAINS, _MODIFIER, _CONTEXT = "CONTAINS", "HAS CONCEPT MOD", "HAS OBS CONTEXT"

Figures = dict[str, Any]


def structured_report(
    analysis: Analysis, source: SourceImages, segmentation: Attributes, segments: Segments
) -> Attributes:
    """One group for each segment, in the SEG's order, and no other group.

    3D Slicer pairs the groups with the segments that it loaded by their order alone. So what
    has no segment, such as one lung's totals, stands in the last group, that of both lungs.
    """
    regions = figures_by_region(analysis.document, zones=False)
    concepts = codes.MEASUREMENTS | {
        f"{BAND_PREFIX}{name}_percent": codes.band_share(band)
        for name, band in analysis.document.provenance.settings.bands.items()
    }
    groups = [
        _about(number, *shown, source, segmentation)
        + _measurements(_figures(analysis, regions, *shown), concepts)
        for number, shown in enumerate(segments, 1)
    ]
    groups[-1] += _statements(analysis)
    measured = [_container(codes.GROUP, items, template="1411") for items in groups]
    content = [
        _coded(_MODIFIER, codes.LANGUAGE, codes.ENGLISH),
        _coded(_CONTEXT, codes.OBSERVER_TYPE, codes.DEVICE),
        _item(_CONTEXT, "UIDREF", codes.DEVICE_UID, UID=generate_uid(entropy_srcs=["pneumoct"])),
        _item(_CONTEXT, "TEXT", codes.DEVICE_NAME, TextValue="pneumoct"),
        _coded(_MODIFIER, codes.PROCEDURE, codes.CHEST_CT),
        _container(codes.IMAGING_MEASUREMENTS, measured),
    ]
    root = _container(codes.REPORT, content, template="1500")
    del root["RelationshipType"]
    images = segmentation["ReferencedSeriesSequence"][0]
    return {
        **new_instance(source.header, ComprehensiveSRStorage, "SR", SERIES_NUMBER, "measurements"),
        **root,
        "CodingSchemeIdentificationSequence": [
            {
                "CodingSchemeDesignator": codes.PRIVATE_SCHEME,
                "CodingSchemeName": "pneumoct measurements",
            }
        ],
        "ReferencedPerformedProcedureStepSequence": [],
        "PerformedProcedureCodeSequence": [],
        "CurrentRequestedProcedureEvidenceSequence": _evidence(
            source, segmentation["SeriesInstanceUID"], [_reference_to(segmentation)]
        ),
        "PertinentOtherEvidenceSequence": _evidence(
            source, images["SeriesInstanceUID"], images["ReferencedInstanceSequence"]
        ),
        "CompletionFlag": "COMPLETE",
        "VerificationFlag": "UNVERIFIED",
        "PreliminaryFlag": "PRELIMINARY",
    }


def _item(relationship: str, kind: str, concept: Term, **value: Any) -> dict[str, Any]:
    return {
        "RelationshipType": relationship,
        "ValueType": kind,
        "ConceptNameCodeSequence": concept,
        **value,
    }


def _coded(relationship: str, concept: Term, value: Term) -> dict[str, Any]:
    return _item(relationship, "CODE", concept, ConceptCodeSequence=value)


def _container(concept: Term, items: list[dict[str, Any]], template: str = "") -> dict[str, Any]:
    item = _item(
        _CONTAINS, "CONTAINER", concept, ContinuityOfContent="CONTINUOUS", ContentSequence=items
    )
    if template:
        item["ContentTemplateSequence"] = [
            {"MappingResource": "DCMR", "TemplateIdentifier": template}
        ]
    return item


def _reference_to(segmentation: Attributes, **more: Any) -> Attributes:
    return reference(segmentation["SOPClassUID"], segmentation["SOPInstanceUID"], **more)


def _evidence(
    source: SourceImages, series_uid: str, instances: list[Attributes]
) -> list[Attributes]:
    series = {"SeriesInstanceUID": series_uid, "ReferencedSOPSequence": instances}
    return [
        {"StudyInstanceUID": source.header.StudyInstanceUID, "ReferencedSeriesSequence": [series]}
    ]


def _about(
    number: int, structure: Structure, part: Part, source: SourceImages, segmentation: Attributes
) -> list[dict[str, Any]]:
    """What a group measures (TID 1411)."""
    segment = segmentation["SegmentSequence"][number - 1]
    region = part.term if structure.category is ANATOMY else structure.region
    site = _coded(_MODIFIER, codes.FINDING_SITE, region)
    if part.side:
        site["ContentSequence"] = [_coded(_MODIFIER, codes.LATERALITY, codes.SIDES[part.side])]
    drawn = _reference_to(segmentation, ReferencedSegmentNumber=number)
    return [
        _item(_CONTEXT, "TEXT", codes.TRACKING_ID, TextValue=segment["TrackingID"]),
        _item(_CONTEXT, "UIDREF", codes.TRACKING_UID, UID=segment["TrackingUID"]),
        _coded(_CONTAINS, codes.FINDING, part.term),
        site,
        _item(_CONTAINS, "IMAGE", codes.REFERENCED_SEGMENT, ReferencedSOPSequence=[drawn]),
        _item(_CONTAINS, "UIDREF", codes.SOURCE_SERIES, UID=source.header.SeriesInstanceUID),
    ]


def _measurements(figures: Figures, concepts: dict[str, tuple[Term, Term]]) -> list[dict[str, Any]]:
    items = []
    for key, (concept, unit) in concepts.items():
        if (figure := figures.get(key)) is not None:
            number = round(figure, 3)
            value = {
                "MeasurementUnitsCodeSequence": unit,
                "NumericValue": number,
                "FloatingPointValue": number,
            }
            items.append(_item(_CONTAINS, "NUM", concept, MeasuredValueSequence=[value]))
    return items


def _statements(analysis: Analysis) -> list[dict[str, Any]]:
    """Which lungs are involved, the findings, and the notes."""
    items = []
    if analysis.distribution and (
        side := codes.INVOLVED_SIDES.get(analysis.distribution.laterality)
    ):
        items.append(_coded(_CONTAINS, codes.OPACITY_SIDES, side))
    withheld = (tree.withheld for tree in (analysis.airways, analysis.vessels) if tree)
    comments = (NOTICE, *(note.message for note in analysis.notes), *withheld)
    texts = [(codes.FINDINGS, " ".join(analysis.findings or ()))]
    texts += [(codes.COMMENT, words) for words in comments if words]
    return items + [
        _item(_CONTAINS, "TEXT", concept, TextValue=words) for concept, words in texts if words
    ]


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
