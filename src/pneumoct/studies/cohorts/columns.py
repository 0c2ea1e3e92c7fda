"""What a table's columns are: features, columns for the shortcut audit, and keys for a join."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.outcome import class_name
from pneumoct.errors import InputError
from pneumoct.io import cohort_columns
from pneumoct.io.cohort_columns import is_measurement
from pneumoct.io.dates import is_date, read_dates
from pneumoct.io.table import BEYOND_LIMIT, Table, ascii_forms, column_key
from pneumoct.radiomics.names import FEATURES, ON_REQUEST, FeatureName
from pneumoct.radiomics.row import ABOUT_COLUMNS
from pneumoct.radiomics.scans.masks import unnamed_region
from pneumoct.radiomics.scans.regions import feature_name
from pneumoct.radiomics.stored import StoredSettings, has_size_of_lungs
from pneumoct.studies.cohorts.splits import SHEET_PATIENT
from pneumoct.volume.feature_regions import WHOLE_LUNGS
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import STRUCTURES

SCORE, IMAGE_SIGNATURE = "score", "image_signature"
SHEET_PREFIX = "clinical_"
_HIGHEST_SCORE = 25

_BOOKKEEPING = {
    "patient",
    SHEET_PATIENT,
    "label",
    "split",
    "fold",
    "case",
    "path",
    "lungs",
    "series",
    IMAGE_SIGNATURE,
}
# They say what kind of table this is, or every model is offered them.
_IN_USE = ("split", "path", "settings", *DEMOGRAPHICS)
# Where and how a scan was made. The first two are categories, even when coded as numbers.
_CODED = r"(_?(id|code|no|name))?"
_SITE = re.compile(rf"(study_)?(site|cent(re|er)|hospital|institution|clinic){_CODED}")
_PLACES = re.compile(rf"{_SITE.pattern}|(scanner|kernel|manufacturer|vendor){_CODED}")
_PROTOCOL = re.compile(r"(slice_?)?thickness(_mm)?")
# Never features either.
_DATES_AND_DIAGNOSTICS = re.compile(r"\w*date|(.*_)?(date|dob|birthday)(_.*)?|year|diagnostics_.*")
_OF_A_BATCH = ("case", "input", "line", "patient", SCORE)
_NUMBERING = re.compile(
    r"(case|subject|study|record|sample|scan|exam|accession|row|p|patient)?_?(id|index|no|nr|number)\.?"
    r"|\w+_id|mrn|accession|subject|row|#|unnamed.*"
)
_NUMBER = re.compile(r"[-+]?[\d.,' ]*\d([eE][-+]?\d+)?")
# (1.5) and 1.5- count as numbers, so that reading them stops with the cell's name.
_ACCOUNTING = re.compile(r"\([\d.,]*\d\)|\d+[.,]\d+-")
# The years 2000 to 2039, as a spreadsheet counts its days.
_DATES_AS_NUMBERS = (36_526, 51_136)

# A word that is found only in the names of radiomics features.
_RADIOMICS_WORD = re.compile(
    r"(?<![a-z])(gl(c|rl|sz|d|dz|zl)m|ngtdm|ngldm|first_?order|wavelet|radiomics?"
    r"|original[_.]shape(2d)?)(?![a-z])"
)
# Alone, "Contrast" or "F8" could be clinical. So these count only among several of their kind.
_FEATURE_WORDS = "|".join(
    name.lower() for names in (*FEATURES.values(), *ON_REQUEST.values()) for name in names
)
_BARE_NAME = re.compile(rf"(shape[_.]?)?({_FEATURE_WORDS})([_.]\d+)?")
_NUMBERED_NAME = re.compile(r"(f|feat|feature)[_.]?\d+")
_SEVERAL = 3

# By the table's line, and then by heading.
JoinKeys = dict[int, dict[str, str]]
# predictions.csv has these of its own.
_TAKEN = re.compile(r"set|line|label|event|repeat|fold|would_abstain|(probability|predicted)(_.*)?")

_AERATED_VOLUME = "aeration_both_lungs_volume_ml"
# Aeration was also measured in a large enough area of ground glass.
_SMALLEST_LUNGS_ML = 1500


def is_batch(table: Table) -> bool:
    return set(_OF_A_BATCH) <= set(table.headings)


def is_site(key: str) -> bool:
    return bool(_SITE.fullmatch(key))


def is_circumstance(key: str) -> bool:
    """Whether the column says where or how the scan was made, for which CT gets no credit."""
    is_protocol = key in cohort_columns.ACQUISITION and key not in DEMOGRAPHICS
    return is_protocol or bool(_PLACES.fullmatch(key) or _PROTOCOL.fullmatch(key))


def on_renamed_column(table: Table, name: str) -> list[str]:
    """A manifest's or a sheet's column is renamed if it is called like one about the scan.

    Either could be meant by a measurement's name, which gets a remark. Any other is refused.
    """
    key = column_key(name)
    renamed = [*table.joined & {SHEET_PREFIX + key}]
    if is_batch(table):
        renamed += table.headings.keys() & {cohort_columns.carried_name(key)} - {key}
    if not renamed or key in table.joined:
        return []
    remark = f"'{name}' is the scan's column. Yours of that name is '{renamed[0]}'."
    if not is_measurement(key):
        raise InputError(remark)
    return [remark]


def without_ignored(table: Table, names: Collection[str], needed: Collection[str]) -> Table:
    """`needed` are the outcome's columns and a model's inputs."""
    in_use = {*_IN_USE, *_OF_A_BATCH, *map(column_key, needed)}
    for name in names:
        if column_key(name) in in_use:
            raise InputError(f"`ignore` cannot take '{name}'. For an input, use `exclude`.")
        if column_key(name) not in table.headings:
            raise table.lacks(name)
    return table.without(names)


def lists_scans(table: Table) -> bool:
    """Whether the features are yet to be extracted."""
    return "path" in table.headings and not pneumoct_features(table)


def radiomics_name(heading: str) -> FeatureName | None:
    return feature_name(heading) or feature_name(column_key(heading))


def pneumoct_features(table: Table) -> list[str]:
    """The columns of pneumoct's features. PyRadiomics' names count only beside our `settings`."""
    headings = table.without(table.joined).headings
    names = {key: radiomics_name(heading) for key, heading in headings.items()}
    ours = "settings" in table.headings
    return [key for key, name in names.items() if name and (ours or not name.image)]


def feature_columns(table: Table, ct_features: Sequence[str] = ()) -> list[str]:
    """In a table from elsewhere whose names show no radiomics feature, all numeric columns."""
    ours, batch, table = pneumoct_features(table), is_batch(table), table.without(table.joined)
    if ours or batch:
        if ct_features:
            measured = [key for key in table.headings if is_measurement(key)]
            ours += _matching(table, [*_numeric_columns(table), *measured], ct_features)
        return list(dict.fromkeys(ours))
    numeric, of_ct = _numeric_columns(table), ct_columns(table, ct_features)
    known = [key for key in numeric if key in of_ct]
    return numeric if all(map(is_measurement, known)) else known


def ct_columns(table: Table, ct_features: Sequence[str] = ()) -> set[str]:
    """Those that come from the CT: by their names, or as the patterns `ct_features` say.

    Those of a clinical sheet never do.
    """
    table = table.without(table.joined)
    keys = list(table.headings)
    found = {
        key
        for key, heading in table.headings.items()
        if radiomics_name(heading) or _RADIOMICS_WORD.search(key) or is_measurement(key)
    }
    for pattern in (_BARE_NAME, _NUMBERED_NAME):
        if len(alike := set(filter(pattern.fullmatch, keys))) >= _SEVERAL:
            found |= alike
    if not has_score(table):
        found.discard(SCORE)
    return {
        key for key in (*found, *_matching(table, keys, ct_features)) if not is_circumstance(key)
    }


def has_score(table: Table) -> bool:
    """Whether the table's `score` can be the severity score."""
    if not is_numeric(table, SCORE):
        return False
    return is_batch(table) or not any(n < 0 or n > _HIGHEST_SCORE for n in table.numbers(SCORE))


def _matching(table: Table, keys: list[str], patterns: Sequence[str]) -> list[str]:
    found = []
    for pattern in patterns:
        wanted = column_key(pattern)
        if not (matches := [key for key in keys if key == wanted or fnmatchcase(key, wanted)]):
            raise InputError(
                f"No column of {table.path.name} matches the `ct_feature` '{pattern}'. Protocol "
                "facts and the columns of a clinical sheet never do."
            )
        found += matches
    return found


def _numeric_columns(table: Table) -> list[str]:
    """Less those that number the cases, or say when and how they were scanned."""
    return [
        key
        for key in _candidates(table)
        if is_numeric(table, key)
        and not is_circumstance(key)
        and not _DATES_AND_DIAGNOSTICS.fullmatch(key)
        and not _is_numbering(table, key)
        and not _has_dates_as_numbers(table, key)
    ]


def audit_columns(table: Table, features: Collection[str]) -> tuple[dict[str, Array], list[str]]:
    """Numbers and dates as numbers, and the rest as text; with a remark on unclear dates."""
    skipped, columns, remarks = {*features, *pneumoct_features(table)}, {}, []
    for key in _candidates(table):
        if key in skipped:
            continue
        try:
            columns[key] = np.array(_audited(table, key))
        except InputError:
            # The error would put a date into the model's folder.
            remarks.append(
                f"The dates in '{table.headings[key]}' can be read in two ways, so they were not "
                "audited as a shortcut. Write them as 2024-01-31."
            )
    return columns, remarks


def holds_dates(table: Table, key: str) -> bool:
    filled = list(filter(None, table.optional_texts(key)))
    return bool(filled) and all(map(is_date, filled))


def category(table: Table, key: str) -> list[str]:
    """The cells, with each level as it is first spelt: "north" is "North"."""
    spellings: dict[str, str] = {}
    return [spellings.setdefault(class_name(text), text) for text in table.optional_texts(key)]


def _audited(table: Table, key: str) -> list[float] | list[str]:
    texts = table.optional_texts(key)
    if holds_dates(table, key):
        return [float(date.toordinal()) if date else np.nan for date in read_dates(table, key)]
    if not is_numeric(table, key):
        return category(table, key)
    # Nobody asked for this column, so a remark among its numbers must not stop the work.
    cells = {key: [text if is_number(text) else "" for text in texts]}
    try:
        return replace(table, cells=table.cells | cells).laboratory_numbers(key)
    except InputError:
        return texts


def _candidates(table: Table) -> list[str]:
    ignored = {*_BOOKKEEPING, *ABOUT_COLUMNS, *DEMOGRAPHICS}
    ignored |= {key for key in STRUCTURES if table.names_files(key)}
    if is_batch(table):
        # What a batch measured in the lungs is no shortcut.
        written = {*cohort_columns.COLUMNS, *filter(is_measurement, table.headings)}
        ignored |= written - set(cohort_columns.ACQUISITION) - table.joined
    return [key for key in table.headings if key not in ignored]


def is_number(text: str) -> bool:
    """Also one beyond a laboratory's limit, such as "<5"."""
    text = ascii_forms(text)
    found = _NUMBER.fullmatch(BEYOND_LIMIT.sub("", text)) or _ACCOUNTING.fullmatch(text)
    return bool(found) and not (text.count(".") == 2 and is_date(text))


def is_numeric(table: Table, key: str) -> bool:
    """Mostly numbers is enough: stray cells are then errors, and no silent loss of a column."""
    filled = list(filter(None, table.optional_texts(key)))
    numbers = sum(map(is_number, filled))
    # Bands such as "<5", "5-50" and ">50" are a category.
    has_plain = any(is_number(text) and not BEYOND_LIMIT.match(text) for text in filled)
    return has_plain and numbers > 0.7 * len(filled) and not _PLACES.fullmatch(key)


def _is_numbering(table: Table, key: str) -> bool:
    """By its name, or by counting up. PyRadiomics' feature Id is no whole number."""
    filled = list(filter(None, table.optional_texts(key)))
    if not all(text.isdecimal() and len(text) < 19 for text in filled):
        return False
    numbers = np.array(filled, np.int64)
    counts_up = len(set(filled)) == len(filled) >= 20 and np.median(np.diff(np.sort(numbers))) == 1
    return bool(_NUMBERING.fullmatch(key) or counts_up)


def _has_dates_as_numbers(table: Table, key: str) -> bool:
    """A column that lost its date format holds 43904 or 20200314 for 14 March 2020."""
    if radiomics_name(table.headings[key]):
        return False
    wholes = [re.split("[.,]", text)[0] for text in table.optional_texts(key) if text]
    low, high = _DATES_AS_NUMBERS
    return holds_dates(table, key) or all(w.isdecimal() and low <= float(w) < high for w in wholes)


def join_keys(table: Table, key: str | None, *, named: bool) -> JoinKeys:
    """The cells that predictions.csv copies, by which it is joined to the user's table.

    A model folder is made to be passed on. So unless the output is `named`, or the user asks for a
    `key`, nothing that holds a patient's id is copied.
    """
    keys = {"patient": table.texts("patient")} if named and "patient" in table.headings else {}
    if "case" in table.headings and (named or not _cases_name_patients(table)):
        keys["case"] = table.texts("case")
    if is_batch(table):
        keys["manifest_line"] = table.texts("line")
    if key is not None:
        if (wanted := column_key(key)) not in table.headings:
            raise table.lacks(key)
        if _TAKEN.fullmatch(wanted):
            raise InputError(f"predictions.csv has its own '{wanted}'. Give another `key`.")
        heading = wanted if wanted in ("patient", "case") else table.headings[wanted]
        keys[heading] = table.texts(wanted)
    return {
        line: {heading: cells[row] for heading, cells in keys.items()}
        for row, line in enumerate(table.lines)
    }


def _cases_name_patients(table: Table) -> bool:
    """A short id, such as 7, counts only as a word of its own."""
    patients = [*table.texts("patient"), *table.texts(SHEET_PATIENT)]
    for case, patient in zip(2 * table.texts("case"), patients, strict=True):
        pattern = (
            re.escape(patient)
            if len(patient) > 4
            else rf"(?<![^\W_]){re.escape(patient)}(?![^\W_]{{2}})"
        )
        if patient and re.search(pattern, case, re.IGNORECASE):
            return True
    return False


class _RowSettings(StoredSettings):
    """Only the rows of a user's mask have a `label`, which is null for all of the mask."""

    label: int | str | None = None


def settings_of_rows(table: Table) -> StoredSettings:
    texts, by_text = table.texts("settings"), {}
    for text in dict.fromkeys(filter(None, texts)):
        try:
            stored = _RowSettings.model_validate_json(text)
        except ValueError as error:
            raise table.error(texts.index(text), "the 'settings' cell has been altered.") from error
        region = stored.region or _region_of_format_1(
            stored, table.where([cell == text for cell in texts])
        )
        by_text[text] = StoredSettings.model_validate(dict(stored) | {"region": region})
        first_text, first = next(iter(by_text.items()))
        if region != first.region:
            raise table.error(
                texts.index(text),
                f"these features are of the region '{region}', but those of line "
                f"{table.lines[texts.index(first_text)]} of '{first.region}'. If the masks show "
                "the same thing, extract all with one `region`.",
            )
        if by_text[text] != first:
            raise InputError(
                f"The rows of {table.path.name} were extracted with different settings."
            )
    if not by_text:
        raise InputError(f"The 'settings' column of {table.path.name} is empty.")
    return first


def _region_of_format_1(stored: _RowSettings, rows: Table) -> str:
    if "label" not in stored.model_fields_set:
        return WHOLE_LUNGS
    # A median is NaN, and so too small, unless every row has the value.
    keys = [key for key in rows.headings if key.startswith("firstorder_")]
    medians = {key: float(np.median(rows.numbers(key))) for key in keys}
    if has_size_of_lungs(medians) or np.median(rows.numbers(_AERATED_VOLUME)) >= _SMALLEST_LUNGS_ML:
        return WHOLE_LUNGS
    return unnamed_region(stored.label)
