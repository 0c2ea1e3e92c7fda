"""The three DICOM objects of a result. They alone carry the patient's identity."""

import warnings
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import EncapsulatedPDFStorage

from pneumoct.analysis import Analysis
from pneumoct.errors import InputError
from pneumoct.io.naming import shown
from pneumoct.report.dicom import codes
from pneumoct.report.dicom.encoding import Attributes, as_file
from pneumoct.report.dicom.instances import new_instance
from pneumoct.report.dicom.measurements import structured_report
from pneumoct.report.dicom.segmentation import write_segmentation
from pneumoct.report.dicom.source import SourceImages

_PDF_SERIES_NUMBER = 9003


def write_objects(analysis: Analysis, source: SourceImages, pdf: bytes, paths: list[Path]) -> None:
    """The SEG, the SR and the PDF, to `paths` in that order."""
    try:
        # The libraries' warnings quote the patient's name.
        with warnings.catch_warnings(action="ignore"):
            segmentation, segments = write_segmentation(analysis, source, paths[0])
            report = structured_report(analysis, source, segmentation, segments)
            paths[1].write_bytes(as_file(report))
            document = _encapsulated(pdf, source.header, labelled=bool(analysis.document.label))
            paths[2].write_bytes(as_file(document))
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        # Their errors may quote it too, and a batch's or a node's log must not.
        cause = shown(str(error), type(error).__name__)
        raise InputError(f"The source's headers do not allow DICOM results: {cause}") from error


def _encapsulated(pdf: bytes, image: Dataset, *, labelled: bool) -> Attributes:
    return new_instance(image, EncapsulatedPDFStorage, "DOC", _PDF_SERIES_NUMBER, "report") | {
        "ConversionType": "WSD",
        # A label may name the patient, and anonymisers go by this tag to tell whether a page does.
        "BurnedInAnnotation": "YES" if labelled else "NO",
        "AcquisitionDateTime": None,
        "ConceptNameCodeSequence": [],
        "DocumentTitle": f"Chest CT opacity report ({codes.RESEARCH_USE})",
        "MIMETypeOfEncapsulatedDocument": "application/pdf",
        "EncapsulatedDocument": pdf,
        "EncapsulatedDocumentLength": len(pdf),
    }
