"""The three DICOM objects of a result. They alone carry the patient's identity."""

import warnings
from pathlib import Path

import highdicom
from pydicom import Dataset
from pydicom.uid import EncapsulatedPDFStorage, ExplicitVRLittleEndian

from pneumoct.analysis import Analysis
from pneumoct.errors import InputError
from pneumoct.io.naming import shown
from pneumoct.report.dicom import codes
from pneumoct.report.dicom.measurements import to_structured_report
from pneumoct.report.dicom.segmentation import write_segmentation
from pneumoct.report.dicom.source import SourceImages

_PDF_SERIES_NUMBER = 9003


def write_objects(analysis: Analysis, source: SourceImages, pdf: bytes, paths: list[Path]) -> None:
    """The SEG, the SR and the PDF, to `paths` in that order."""
    try:
        # The libraries' warnings quote the patient's name.
        with warnings.catch_warnings(action="ignore"):
            segmentation, segments = write_segmentation(analysis, source, paths[0])
            report = to_structured_report(analysis, source, segmentation, segments)
            report.save_as(paths[1], enforce_file_format=True)
            document = _encapsulated(pdf, source.header, labelled=bool(analysis.document.label))
            document.save_as(paths[2], enforce_file_format=True)
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        # Their errors may quote it too, and a batch's or a node's log must not.
        cause = shown(str(error), type(error).__name__)
        raise InputError(f"The source's headers do not allow DICOM results: {cause}") from error


def _encapsulated(pdf: bytes, image: Dataset, *, labelled: bool) -> Dataset:
    dataset = highdicom.SOPClass(
        study_instance_uid=image.StudyInstanceUID,
        sop_class_uid=EncapsulatedPDFStorage,
        modality="DOC",
        transfer_syntax_uid=ExplicitVRLittleEndian,
        **codes.new_series(_PDF_SERIES_NUMBER, "report"),
    )
    dataset.copy_patient_and_study_information(image)
    # A label may name the patient, and anonymisers go by this tag to tell whether a page does.
    dataset.ConversionType, dataset.BurnedInAnnotation = "WSD", "YES" if labelled else "NO"
    dataset.AcquisitionDateTime, dataset.ConceptNameCodeSequence = None, []
    dataset.DocumentTitle = f"Chest CT opacity report ({codes.RESEARCH_USE})"
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    dataset.EncapsulatedDocument, dataset.EncapsulatedDocumentLength = pdf, len(pdf)
    return dataset
