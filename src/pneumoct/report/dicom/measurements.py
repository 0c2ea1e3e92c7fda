"""The measurements as a structured report (TID 1500), which is UNVERIFIED."""

from typing import Any

import highdicom
from highdicom import sr
from highdicom.seg import Segmentation
from pydicom.uid import generate_uid

from pneumoct.report.dicom import codes
from pneumoct.report.dicom.source import Source
from pneumoct.volume.anatomy import Lobe

SERIES_NUMBER = 9002

_DEVICE = sr.CodedConcept("121007", "DCM", "Device")


def to_structured_report(
    document: dict[str, Any], source: Source, segmentation: Segmentation
) -> sr.Comprehensive3DSR:
    """`document` is what result.json holds."""
    both = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(highdicom.UID(), "Both lungs"),
        finding_sites=[sr.FindingSite(codes.LUNG)],
        measurements=_measurements(
            document["aeration"]["both_lungs"] | document["lungs"] | document["severity"]
        ),
    )
    for comment in (document["notice"], *(note["message"] for note in document["notes"])):
        both[0].ContentSequence.append(sr.TextContentItem(codes.COMMENT, comment, "CONTAINS"))
    lobes = [
        _lobe(lobe, own, source, segmentation)
        for lobe in Lobe
        if (own := document["lobes"][lobe.key])["volume_ml"]
    ]
    device = sr.DeviceObserverIdentifyingAttributes(
        generate_uid(entropy_srcs=["pneumoct"]), name="pneumoct"
    )
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(_DEVICE, device)),
        codes.CHEST_CT,
        [both, *lobes],
    )
    scheme = highdicom.coding_schemes.CodingSchemeIdentificationItem(
        codes.PRIVATE_SCHEME, name="pneumoct measurements"
    )
    return sr.Comprehensive3DSR(
        [*source.images, segmentation],
        content,
        is_complete=True,
        is_verified=False,
        coding_schemes=[scheme],
        **codes.new_series(SERIES_NUMBER, "measurements"),
    )


def _lobe(lobe: Lobe, values: dict[str, Any], source: Source, segmentation: Segmentation) -> Any:
    segment = segmentation.SegmentSequence[lobe - 1]
    series = sr.SourceSeriesForSegmentation(source.images[0].SeriesInstanceUID)
    return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
        referenced_segment=sr.ReferencedSegment(
            segmentation.SOPClassUID, segmentation.SOPInstanceUID, lobe.value, source_series=series
        ),
        finding_sites=[sr.FindingSite(codes.LOBES[lobe], laterality=codes.SIDES[lobe.side])],
        measurements=_measurements(values),
    )


def _measurements(values: dict[str, Any]) -> list[sr.Measurement]:
    return [
        sr.Measurement(concept, round(values[key], 3), unit)
        for key, (concept, unit) in codes.MEASUREMENTS.items()
        if values.get(key) is not None
    ]
