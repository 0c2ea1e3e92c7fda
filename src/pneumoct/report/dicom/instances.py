"""What all three objects say of themselves, and of the patient and the study that they join."""

from datetime import datetime
from typing import Any

from pydicom import Dataset
from pydicom.uid import generate_uid

from pneumoct.report.dicom.codes import RESEARCH_USE
from pneumoct.report.dicom.encoding import Attributes
from pneumoct.report.dicom.source import PATIENT_AND_STUDY
from pneumoct.version import __version__


def new_instance(
    image: Dataset, class_uid: str, modality: str, series_number: int, what: str
) -> dict[str, Any]:
    """The one instance of a new series in the study of `image`."""
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    return inherited(image, *PATIENT_AND_STUDY) | {
        "SOPClassUID": class_uid,
        "SOPInstanceUID": generate_uid(None),
        "InstanceNumber": 1,
        "InstanceCreationDate": date,
        "InstanceCreationTime": time,
        "ContentDate": date,
        "ContentTime": time,
        "Modality": modality,
        "SeriesInstanceUID": generate_uid(None),
        "SeriesNumber": series_number,
        "SeriesDescription": f"pneumoct {what} ({RESEARCH_USE})",
        "Manufacturer": "pneumoct",
        "ManufacturerModelName": "pneumoct",
        "SoftwareVersions": __version__,
        "DeviceSerialNumber": "0",
    }


def inherited(image: Dataset, *keywords: str) -> dict[str, Any]:
    return {keyword: image[keyword] for keyword in keywords if keyword in image}


def reference(class_uid: str, instance_uid: str, **more: Any) -> Attributes:
    return {"ReferencedSOPClassUID": class_uid, "ReferencedSOPInstanceUID": instance_uid, **more}
