"""The outcome and the covariates, as read from the columns that the user names."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pneumoct.classify.covariates import DEMOGRAPHICS, Covariate, level_names
from pneumoct.classify.outcome import Outcome, Quantity, SeveralClasses, TwoClasses, class_name
from pneumoct.classify.survival import Survival
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import is_measurement
from pneumoct.io.table import BEYOND_LIMIT, Table, column_key
from pneumoct.studies.cohorts.columns import (
    ct_columns,
    holds_dates,
    is_number,
    is_numeric,
    lists_scans,
    on_renamed_column,
)
from pneumoct.studies.cohorts.splits import patient_ids

MOST_CLASSES = 12
# Whole numbers are taken as grades up to this many different values, and as a number beyond.
_MOST_GRADES = 5
# Class names that say by themselves on which side they are.
_POSITIVE = re.compile(
    r"yes|y|true|1|present|abnormal|(.*[\W_])?pos(itive)?|.*\+"
    r"|(covid|sars.?cov)\W?(19|2)?( pneumonia)?"
)
_NEGATIVE = re.compile(
    r"no|n|false|0|absent|none|normal|healthy|controls?|(.*[\W_])?neg(ative)?|.*-"
)
# What a column of events may say besides.
_EVENT_WORDS = {"yes": "dead|died|death|deceased|event", "no": "alive|censored|survived|lost"}
_NEGATED = re.compile(r"no[nt]?[\W_]*(.+)")


def rows_with_outcome(table: Table, column: str, known: Outcome | None) -> tuple[Table, list[str]]:
    """Without the rows whose outcome is missing, and a remark on those.

    A spelling such as "-" or "unknown" is a class if it is one of only two, or one of `known`.
    So is "-" beside "+".
    """
    key = column_key(column)
    names = [class_name(text) for text in table.texts(key)]
    classes = set(map(class_name, known.names)) if known else set(names) - {""}
    if not known and len(classes) != 2:
        classes = set()
    keep = [
        bool(text) or name in classes
        for name, text in zip(names, level_names(table, key), strict=True)
    ]
    if not any(keep):
        raise InputError(f"The '{column}' column of {table.source(key).path.name} is empty.")
    remark = f"{keep.count(False)} row(s) have no {column}, and are left out."
    return table.where(keep), [] if all(keep) else [remark]


def outcome_of(
    table: Table, column: str, *, kind: str | None = None, positive: str | None = None
) -> tuple[Outcome, list[str]]:
    """The outcome, with a remark if its column could be read as classes and as a number too.

    `kind` is "classes" or "number", and settles that.
    """
    key = column_key(column)
    heading = "label" if key == "label" else _heading(table, column)
    counts = Counter(class_name(text) for text in table.texts(key, required=True))
    if len(counts) < 2:
        raise InputError(f"Every row has the {heading} '{min(counts)}', so nothing can be learned.")
    remarks: list[str] = []
    if kind is None:
        kind, remarks = _likely_kind(heading, counts)
    outcome = _quantity(table, heading) if kind == "number" else _classes(heading, counts, positive)
    if positive is not None and not isinstance(outcome, TwoClasses):
        raise InputError("`positive` has no effect here: it is for an outcome of two classes.")
    return outcome, remarks


def survival_of(
    table: Table, column: str, event: str, *, positive: str | None, horizon: float | None
) -> Survival:
    """`column` holds the times, and `event` whether each ended in the event."""
    time, heading = _heading(table, column), _heading(table, event)
    if holds_dates(table, column_key(column)):
        raise InputError(f"'{time}' holds dates. Give the time since the scan, such as in days.")
    names = _in_order(Counter(map(class_name, table.texts(column_key(event), required=True))))
    if len(names) > 2:
        raise InputError(
            f"'{heading}' has {len(names)} different values, and an `event` has two: it happened, "
            "or it was not seen. Competing risks are not modelled."
        )
    if len(names) == 1:
        if _plain_event(names[0]) not in ("1", "yes", "y", "true") and positive is None:
            raise InputError(f"Every row has the {heading} '{names[0]}', so no event is known.")
        names.append("0" if names[0].isdecimal() else "no")
    plain = {_plain_event(name): name for name in names}
    if positive is None and len(plain) == 2:
        positive = plain.get(_plainly_positive(*plain) or "")
    classes = _classes(heading, Counter(names), positive)
    assert isinstance(classes, TwoClasses)
    outcome = Survival(column=_quantity(table, time).column, event=classes, horizon=horizon)
    outcome.labels(table)
    return outcome


def _plain_event(name: str) -> str:
    return next((plain for plain, words in _EVENT_WORDS.items() if re.fullmatch(words, name)), name)


def _heading(table: Table, typed: str) -> str:
    """A batch writes its headings in lower case."""
    key = column_key(typed)
    return typed if table.headings[key] == key else table.headings[key]


def refuse_two_spellings(heading: str, names: list[str]) -> None:
    """Such as "non covid", "non-covid" and "non-covid.", which would count as three values."""
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(column_key(name).rstrip("."), name)) != name:
            raise InputError(f"'{heading}' has one value in two spellings: '{first}' and '{name}'.")


def _likely_kind(heading: str, counts: Counter[str]) -> tuple[str, list[str]]:
    numbers = [name for name in counts if is_number(name)]
    if len(counts) == 2 or 2 * len(numbers) <= len(counts):
        return "classes", []
    all_whole = all(name.removeprefix("-").isdecimal() for name in numbers)
    if all_whole and len(counts) <= _MOST_GRADES:
        return "classes", [
            f"'{heading}' is read as {len(counts)} classes ({', '.join(_in_order(counts))}), whose "
            "order is not used. To predict it as a number, set `outcome_kind` to number."
        ]
    if all_whole and len(counts) <= MOST_CLASSES:
        return "number", [
            f"'{heading}' is read as a number. If its {len(counts)} values are codes of classes, "
            "set `outcome_kind` to classes."
        ]
    return "number", []


def _quantity(table: Table, heading: str) -> Quantity:
    for row, text in enumerate(table.texts(column_key(heading))):
        if BEYOND_LIMIT.match(text):
            raise table.source(column_key(heading)).error(
                row,
                f"'{text}' in column '{heading}' is only a limit, and an outcome needs its value. "
                "Give the number. For a follow-up that ended early, say so in an `event` column.",
            )
    outcome = Quantity(column=heading)
    if not np.ptp(outcome.labels(table)):
        raise InputError(f"Every row has the same {heading}, so nothing can be learned.")
    return outcome


def _classes(heading: str, counts: Counter[str], positive: str | None) -> Outcome:
    names = _in_order(counts)
    if len(names) > MOST_CLASSES:
        raise InputError(
            f"'{heading}' has {len(names)} different values, such as {', '.join(names[:4])}. An "
            f"outcome has up to {MOST_CLASSES} classes, or is a number without a unit."
        )
    refuse_two_spellings(heading, names)
    if len(names) > 2:
        return SeveralClasses(column=heading, class_names=tuple(names))
    wanted = _plainly_positive(*names) if positive is None else class_name(positive)
    if wanted is None:
        raise InputError(
            f"'{heading}' holds '{names[0]}' and '{names[1]}', and the names do not say which is "
            "the event to predict. Name it with `positive`."
        )
    if wanted not in names:
        raise InputError(f"`positive` must be '{names[0]}' or '{names[1]}', not '{positive}'.")
    return TwoClasses(column=heading, negative=names[names[0] == wanted], positive=wanted)


def _plainly_positive(first: str, second: str) -> str | None:
    def sign(name: str, other: str) -> int:
        if negated := _NEGATED.fullmatch(name):
            # Of "survivor" and "non-survivor", either may be the event.
            is_opposite = negated[1] == other and not re.search("surviv|alive", other)
            if is_opposite or _POSITIVE.fullmatch(negated[1]):
                return -1
        if _NEGATIVE.fullmatch(name):
            return -1
        # 1 is the event beside 0, but either beside 2.
        return int(bool(_POSITIVE.fullmatch(name)) and not (name == "1" and other != "-1"))

    lead = sign(first, second) - sign(second, first)
    return None if not lead else first if lead > 0 else second


def _in_order(counts: Counter[str]) -> list[str]:
    """By the alphabet, but with 10 after 9."""
    return sorted(counts, key=lambda name: name.zfill(12) if name.isdecimal() else name)


MOST_LEVELS = 20


def covariates_of(
    table: Table, names: Sequence[str], outcome: Outcome, ct_features: Sequence[str] = ()
) -> tuple[list[Covariate], list[str]]:
    """The named columns as covariates, with a remark on how each is read."""
    covariates, remarks = [], []
    # In a manifest of scans, a column called `score` is not the one that is measured.
    of_ct = set() if lists_scans(table) else ct_columns(table, ct_features)
    for key, name in {column_key(name): name for name in names}.items():
        if key in outcome.keys:
            raise InputError(f"'{name}' is the outcome, so it cannot be a `covariate` too.")
        if key in DEMOGRAPHICS:
            covariates.append(Covariate(name=key))
        elif key in table.headings:
            remarks += on_renamed_column(table, name)
            covariates.append(covariate := _of_column(table, key, name, key in of_ct))
            remarks += [] if covariate.measured else [_how_read(table, covariate)]
        elif is_measurement(key) and lists_scans(table):
            covariates.append(Covariate(name=key, measured=True))
        else:
            raise table.lacks(name)
    return covariates, remarks


def _of_column(table: Table, key: str, typed: str, is_of_ct: bool) -> Covariate:
    heading = _heading(table, typed)
    levels = sorted(set(level_names(table, key)) - {""})
    if len(levels) < 2:
        raise InputError(f"The covariate '{heading}' is empty, or the same in every row.")
    if key in ("patient", "case", "path", "split"):
        raise InputError(f"'{heading}' says which case a row is, so it cannot be a `covariate`.")
    if holds_dates(table, key):
        raise InputError(f"The covariate '{heading}' holds dates. Give a number of days instead.")
    if is_numeric(table, key):
        return Covariate(name=heading, measured=is_of_ct)
    refuse_two_spellings(heading, levels)
    if len(levels) > min(MOST_LEVELS, len(set(patient_ids(table))) // 2):
        raise InputError(
            f"The covariate '{heading}' is text with {len(levels)} different values, such as "
            f"'{levels[0]}': too many for a category. Merge them, or write numbers without a unit."
        )
    return Covariate(name=heading, levels=tuple(levels))


def _how_read(table: Table, covariate: Covariate) -> str:
    levels = covariate.levels
    parts = [f"a category ({', '.join(levels)})" if levels else "a number"]
    beyond = sum(bool(BEYOND_LIMIT.match(text)) for text in table.texts(covariate.key))
    if beyond and not levels:
        parts.append(f"{beyond} value(s) such as <5 or >200 count as 2.5 or 200")
    if missing := covariate.read(table).count(None):
        parts.append(f"{missing} missing value(s) get the median of the training patients")
    return f"{covariate.name} is read as {'; '.join(parts)}."
