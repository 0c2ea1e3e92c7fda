"""Age and sex, as DICOM headers and tables spell them."""

import re

_AGE = re.compile(r"(\d+(?:[.,]\d+)?)\s*(y|yrs?|years?|m|months?|w|weeks?|d|days?)?")
_YEARS_PER_UNIT = {"y": 1.0, "m": 1 / 12, "w": 7 / 365.25, "d": 1 / 365.25}
_OLDEST_YEARS = 130
_SEXES = {"f": "female", "female": "female", "woman": "female", "o": "other", "other": "other"}
_SEXES |= {"m": "male", "male": "male", "man": "male"}


def parse_age_years(text: str) -> float | None:
    match = _AGE.fullmatch(text.strip().casefold())
    # "48M" is how clinicians write a man of 48. DICOM's months have three digits.
    if not match or (match[2] == "m" and len(match[1]) != 3):
        return None
    years = float(match[1].replace(",", ".")) * _YEARS_PER_UNIT[(match[2] or "y")[0]]
    return years if years <= _OLDEST_YEARS else None


def parse_sex(text: str) -> str | None:
    return _SEXES.get(text.strip().casefold())
