"""Whether the headers of two scans tell of one patient, and which scan came first."""

import re
from datetime import timedelta

from pneumoct.errors import InputError
from pneumoct.volume.images import CTVolume

OVERRULE = "If they are of one patient after all, pass `same_patient`."


class TwoPatientsError(InputError):
    """The headers or the chests of two scans show that they are of two patients."""


def differing_identities(first: CTVolume, second: CTVolume) -> list[str]:
    """What speaks for two patients, by its title and never by its value.

    One difference is forgiven if two of the id, name and birth date agree: people marry, and each
    hospital gives its own ids.
    """
    one, other = _identity(first), _identity(second)
    shared = [title for title in one if one[title] and other[title]]
    differing = [title for title in shared if one[title] != other[title]]
    agreeing = set(shared) - {*differing, "sex"}
    return [] if len(differing) == 1 and len(agreeing) >= 2 else differing


def have_one_id(first: CTVolume, second: CTVolume) -> bool:
    return _identity(first)["patient id"] == _identity(second)["patient id"] != ""


def days_between(first: CTVolume, second: CTVolume) -> float | None:
    """Negative if the second scan is the earlier one.

    The very same moment tells nothing, since anonymisers give every study one date and time.
    """
    start, end = (ct.dicom.study_moment if ct.dicom else None for ct in (first, second))
    return (end - start) / timedelta(days=1) if start and end and start != end else None


def _identity(ct: CTVolume) -> dict[str, str]:
    header, sex = ct.dicom, ct.acquisition.sex
    words = re.findall(r"[^\W_]+", header.patient_name.casefold()) if header else []
    return {
        "patient id": header.patient_id.strip().casefold() if header else "",
        "name": " ".join(sorted(words)),
        "birth date": header.birth_date if header else "",
        "sex": sex if sex in ("female", "male") else "",
    }
