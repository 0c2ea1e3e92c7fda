"""The source images as the new objects refer to them: valid, whatever an anonymiser left."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.uid import (
    UID,
    CTImageStorage,
    EnhancedCTImageStorage,
    generate_uid,
)
from pydicom.valuerep import DA, TM

from pneumoct.errors import InputError
from pneumoct.io.dicom.dataset import value_of
from pneumoct.io.dicom.files import open_origin
from pneumoct.notes import Code, Note
from pneumoct.volume.images import CTVolume, DicomOrigin

_LOSSES = {
    "StudyInstanceUID": "a PACS will file them as a new study",
    "SeriesInstanceUID": "they cannot name the source series",
    "FrameOfReferenceUID": "a viewer may not overlay them",
    "SOPInstanceUID": "they cannot point to the source images",
}
# The standard wants these present, if empty.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"),
    *("StudyDate", "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
# The modules that a derived object inherits: Patient, General Study, Patient Study, and those of a
# clinical trial's subject and study (PS3.3, annex C.7).
PATIENT_AND_STUDY = """
    StudyDate StudyTime AccessionNumber IssuerOfAccessionNumberSequence ReferringPhysicianName
    ReferringPhysicianIdentificationSequence ConsultingPhysicianName
    ConsultingPhysicianIdentificationSequence StudyDescription ProcedureCodeSequence
    PhysiciansOfRecord PhysiciansOfRecordIdentificationSequence NameOfPhysiciansReadingStudy
    PhysiciansReadingStudyIdentificationSequence AdmittingDiagnosesDescription
    AdmittingDiagnosesCodeSequence ReferencedStudySequence ReferencedPatientSequence PatientName
    PatientID IssuerOfPatientID TypeOfPatientID IssuerOfPatientIDQualifiersSequence
    SourcePatientGroupIdentificationSequence GroupOfPatientsIdentificationSequence PatientBirthDate
    PatientBirthTime PatientBirthDateInAlternativeCalendar PatientDeathDateInAlternativeCalendar
    PatientAlternativeCalendar PatientSex QualityControlSubject StrainDescription StrainNomenclature
    StrainStockSequence StrainAdditionalInformation StrainCodeSequence GeneticModificationsSequence
    OtherPatientNames OtherPatientIDsSequence PatientAge PatientSize PatientSizeCodeSequence
    PatientBodyMassIndex MeasuredAPDimension MeasuredLateralDimension PatientWeight
    ReferencedPatientPhotoSequence MedicalAlerts Allergies EthnicGroupCodeSequence Occupation
    SmokingStatus AdditionalPatientHistory PregnancyStatus LastMenstrualDate
    PatientSpeciesDescription PatientSpeciesCodeSequence PatientSexNeutered PatientBreedDescription
    PatientBreedCodeSequence BreedRegistrationSequence ResponsiblePerson ResponsiblePersonRole
    ResponsibleOrganization PatientComments ClinicalTrialSponsorName ClinicalTrialProtocolID
    ClinicalTrialProtocolName IssuerOfClinicalTrialProtocolID OtherClinicalTrialProtocolIDsSequence
    ClinicalTrialSiteID ClinicalTrialSiteName IssuerOfClinicalTrialSiteID ClinicalTrialSubjectID
    IssuerOfClinicalTrialSubjectID ClinicalTrialSubjectReadingID
    IssuerOfClinicalTrialSubjectReadingID ClinicalTrialTimePointID ClinicalTrialTimePointDescription
    LongitudinalTemporalOffsetFromEvent LongitudinalTemporalEventType
    ClinicalTrialTimePointTypeCodeSequence IssuerOfClinicalTrialTimePointID PatientIdentityRemoved
    DeidentificationMethod DeidentificationMethodCodeSequence
    ClinicalTrialProtocolEthicsCommitteeName ClinicalTrialProtocolEthicsCommitteeApprovalNumber
    ConsentForClinicalTrialUseSequence StudyInstanceUID StudyID RequestingService
    RequestingServiceCodeSequence ReasonForVisit ReasonForVisitCodeSequence AdmissionID
    IssuerOfAdmissionIDSequence ServiceEpisodeID ServiceEpisodeDescription
    IssuerOfServiceEpisodeIDSequence PatientState ReasonForPerformedProcedureCodeSequence
""".split()  # noqa: SIM905
LOSSY = ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod")
_OF_THE_SERIES = ("SeriesInstanceUID", "FrameOfReferenceUID", "PositionReferenceIndicator", *LOSSY)


class SourceImage(NamedTuple):
    """One of the scan's images: its file, its frame in an enhanced file, and its place.

    `grid_slice` is its slice of the masks, and `position_mm` holds decimal strings.
    """

    class_uid: str
    instance_uid: str
    frame: int | None
    grid_slice: int
    position_mm: tuple[str, ...]


@dataclass(frozen=True)
class SourceImages:
    """The scan's images, and one `header` that stands for them all.

    It is made anew, since the originals may differ in their last digits or lack what a SEG needs.
    """

    header: Dataset
    images: list[SourceImage]
    notes: list[Note]

    @classmethod
    def of(cls, ct: CTVolume) -> SourceImages:
        origin, ends = require_origin(ct), []
        with open_origin(origin) as folder, warnings.catch_warnings(action="ignore"):
            # An anonymiser that gives each file its own study shows in any two of them.
            for name, _, _ in (origin.frames[0], origin.frames[-1]):
                with folder.open(name) as file:
                    ends.append(pydicom.dcmread(file, stop_before_pixels=True, force=True))
            lost = _replace_unusable_series_uids(ends)
            header = _shared_header(ends[0], ct)
            names = (name for name, _, _ in origin.frames)
            uids = dict(zip(names, origin.instance_uids, strict=True))
            if not _are_usable(list(uids.values()), different=len(uids)):
                lost.append("SOPInstanceUID")
                uids = {name: generate_uid(None) for name in uids}
            enhanced = "PerFrameFunctionalGroupsSequence" in ends[0]
            class_uid = _class_uid(ends[0], enhanced=enhanced)
        images = []
        for (name, index, grid_slice), stated_mm in zip(
            origin.frames, origin.positions_mm, strict=True
        ):
            on_grid_mm = ct.input_grid.header.to_patient(np.array([grid_slice, 0, 0]))
            position_mm = tuple(_decimals(stated_mm or on_grid_mm))
            frame = index + 1 if enhanced else None
            images.append(SourceImage(class_uid, uids[name], frame, grid_slice, position_mm))
        return cls(header, images, _unlinked_notes(lost))


def require_origin(ct: CTVolume) -> DicomOrigin:
    if ct.dicom is None:
        raise InputError("`dicom` needs DICOM input, since the results are filed in its study.")
    return ct.dicom


def _class_uid(original: Dataset, *, enhanced: bool) -> str:
    """Anonymisers that replace every UID replace that of the class too."""
    if "Image Storage" in (stated := UID(str(value_of(original, "SOPClassUID")))).name:
        return stated
    return EnhancedCTImageStorage if enhanced else CTImageStorage


def _shared_header(original: Dataset, ct: CTVolume) -> Dataset:
    header, grid = Dataset(), ct.input_grid.header
    for keyword in ("SpecificCharacterSet", *PATIENT_AND_STUDY, *_OF_THE_SERIES):
        if keyword in original and value_of(original, keyword) is not None:
            header.add(original[keyword])
    header.decode()
    header.remove_private_tags()
    for keyword in _MAY_BE_EMPTY:
        setattr(header, keyword, header.get(keyword, ""))
    if header.PatientSex not in ("F", "M", "O"):
        header.PatientSex = ""
    for keyword, kind in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
        try:
            kind(str(header.get(keyword)))
        except ValueError:
            setattr(header, keyword, "")
    header.Rows, header.Columns = grid.shape[1:]
    header.PixelSpacing = _decimals(np.linalg.norm(grid.steps_mm[1:], axis=1))
    header.ImageOrientationPatient = _decimals([*grid.directions[2], *grid.directions[1]])
    header.SliceThickness = _decimals([abs(ct.slice_thickness_mm)])
    return header


def _decimals(numbers: Iterable[float]) -> list[str]:
    """A decimal string has at most 16 characters."""
    return [f"{number:.9g}" for number in numbers]


def _are_usable(uids: list[str], *, different: int) -> bool:
    return len(set(uids)) == different and all("." in uid and UID(uid).is_valid for uid in uids)


def _replace_unusable_series_uids(originals: Sequence[Dataset]) -> list[str]:
    """Gives the first original new ones, and returns their keywords."""
    lost = []
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        if not _are_usable([str(image.get(keyword, "")) for image in originals], different=1):
            lost.append(keyword)
            setattr(originals[0], keyword, generate_uid(None))
    return lost


def _unlinked_notes(lost: list[str]) -> list[Note]:
    losses = "; ".join(f"{keyword} ({_LOSSES[keyword]})" for keyword in lost)
    message = (
        "The DICOM objects cannot be fully linked to their source, whose UIDs are missing or "
        f"malformed. New ones stand in for: {losses}. Positions in the patient are right."
    )
    return [Note(Code.DICOM_UNLINKED, message)] if lost else []
