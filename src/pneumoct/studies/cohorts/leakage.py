"""Guards against leakage: duplicates across a split, and the outcome among the inputs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree
from scipy.stats import rankdata

from pneumoct.classify.cards import ClassifierCard, SeenCases
from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.distribution import Scaling
from pneumoct.classify.outcome import Outcome
from pneumoct.classify.signatures import (
    MINIMUM_FEATURES,
    Signatures,
    duplicate_radius,
    feature_signatures,
)
from pneumoct.errors import InputError
from pneumoct.io.table import Table
from pneumoct.models.seen import Seen
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import SCORE, radiomics_name
from pneumoct.studies.cohorts.splits import marked_as_test, patient_ids, split_name
from pneumoct.volume.geometry import Array

_FEW_VALUES = 12
# Between signatures. Further apart, two images may be one chest with and without opacities.
_SAME_CASE = 0.01
# With fewer values than this, a column can agree with the outcome by chance.
_FEWEST_ROWS = 10
# Rank correlations, or shares of the rows that agree.
_COPY, _NEAR_COPY = 0.9999, 0.95
_LISTED = 5


def identifying_columns(names: Sequence[str], values: Array) -> list[int]:
    """Those in which two patients do not agree by chance. Age and sex may be mistyped."""
    return [
        position
        for position, name in enumerate(names)
        if name not in DEMOGRAPHICS and len(np.unique(values[:, position])) > _FEW_VALUES
    ]


def link_duplicates(cohort: Cohort, outcome: Outcome) -> Cohort:
    """A case that is filed under two patients makes them one, unless its outcomes conflict.

    Then one of the rows is wrong and nothing says which, so all are left out.
    """
    pairs, labels = _duplicate_pairs(cohort), outcome.labels(cohort.table)
    cases = DisjointSet(row for pair in pairs for row in pair)
    for pair in filter(pairs.get, pairs):
        cases.merge(*pair)
    conflicts = sorted(
        sorted(rows) for rows in cases.subsets() if np.unique(labels[[*rows]])[1:].size
    )
    keep = ~np.isin(np.arange(len(labels)), [row for rows in conflicts for row in rows])
    if conflicts:
        lines = [" and ".join(str(cohort.table.lines[row]) for row in rows) for rows in conflicts]
        remark = (
            f"{np.count_nonzero(~keep)} rows are left out, since they are duplicates that differ "
            f"in their {' or '.join(outcome.columns)}: lines {'; '.join(lines)}."
        )
        if not keep.any():
            raise InputError(remark)
        cohort = replace(cohort.where(keep), remarks=[*cohort.remarks, remark])
    place, patients = (np.cumsum(keep) - 1).tolist(), cohort.patients
    kept = [(place[first], place[second]) for first, second in pairs if keep[first] & keep[second]]
    return replace(cohort, duplicates=[(a, b) for a, b in kept if patients[a] != patients[b]])


def _duplicate_pairs(cohort: Cohort) -> dict[tuple[int, int], bool]:
    """Pairs of rows, and whether each is surely one case. One across the split is refused."""
    table, patients = cohort.table, cohort.patients
    values = np.column_stack(list(cohort.features.values()))
    scaled = Scaling.fit(values)(values)
    columns = identifying_columns(list(cohort.features), values)
    sides, pairs = [split_name(text) for text in table.texts("split")], set()
    signatures = _signatures(cohort, scaled, columns)
    for kind, rows in signatures.items():
        for earlier, row in sorted(KDTree(rows).query_pairs(duplicate_radius(rows, kind))):
            # One patient's scans or slices are often alike without being the same.
            if patients[row] == patients[earlier] and not np.allclose(rows[row], rows[earlier]):
                continue
            if sides[row] != sides[earlier]:
                raise table.error(
                    row,
                    f"this duplicates line {table.lines[earlier]} (the same {kind}), on the other "
                    "side of the split. Remove one of them.",
                )
            pairs.add((earlier, row))
    return {
        (a, b): all(np.linalg.norm(rows[a] - rows[b]) <= _SAME_CASE for rows in signatures.values())
        for a, b in sorted(pairs)
    }


def seen_cases(
    cohort: Cohort, rows: Array, scaled: Array | None = None, columns: Sequence[int] = ()
) -> SeenCases:
    """What a card keeps of its training `rows`. `columns` are the identifying ones of `scaled`."""
    ids = patient_ids(cohort.table)
    patients = Seen.of((ids[row] for row in rows), ())
    signatures = {
        kind: Signatures.of(found[rows], kind)
        for kind, found in _signatures(cohort, scaled, columns).items()
    }
    return SeenCases.model_validate(dict(patients) | signatures | {"columns": columns})


def unseen_rows(card: ClassifierCard, table: Table) -> Table:
    """The rows to test on, if the model has trained on none of their patients."""
    if (is_test := marked_as_test(table)) is not None and is_test.any():
        table = table.where(is_test.tolist())
    # A wrong label is refused now, before any scan is read.
    card.outcome.labels(table)
    ids = patient_ids(table)
    if known := card.seen.among(ids):
        raise table.error(
            ids.index(known[0]),
            f"the model was trained on {len(known)} of these patients, such as this one. Test on "
            "others. If two cohorts merely number their patients alike, give the ids a prefix.",
        )
    return table


def refuse_seen_cases(seen: SeenCases, cohort: Cohort, scaled: Array | None = None) -> None:
    """`scaled` holds a feature model's inputs."""
    for kind, rows in _signatures(cohort, scaled, seen.columns).items():
        known: Signatures | None = getattr(seen, kind)
        if known and (near := KDTree(known.rows).query(rows)[0] <= known.radius).any():
            problem = f"the model was trained on the same {kind}, under another patient id."
            raise cohort.table.error(int(near.argmax()), problem)


def _signatures(cohort: Cohort, scaled: Array | None, columns: Sequence[int]) -> dict[str, Array]:
    found = {}
    if cohort.image_signatures is not None:
        found["image"] = cohort.image_signatures
    if scaled is not None and len(columns) >= MINIMUM_FEATURES:
        found["features"] = feature_signatures(scaled[:, list(columns)])
    return found


def without_outcome_copies(cohort: Cohort, outcome: Outcome) -> Cohort:
    """A covariate that is a copy is refused, and such a feature goes to the shortcut audit.

    An input that all but gives the outcome may be a true finding, so it only gets a remark.
    """
    parts, near = outcome.parts(outcome.labels(cohort.table)).values(), []

    def is_copy(column: Array) -> bool:
        return any(_is_copy(column, part) for part in parts)

    def is_near(column: Array) -> bool:
        return any(_agreement(column, part) >= _NEAR_COPY for part in parts)

    for covariate, values in cohort.covariates.items():
        column = np.array(values, float) if covariate.levels is None else _codes(values)
        if is_copy(column):
            raise InputError(
                f"The covariate '{covariate.name}' is the outcome in another form: each follows "
                "from the other. Leave it out."
            )
        if is_near(column):
            near.append(covariate.name)
    features, copies = dict(cohort.features), {}
    unnamed = dict(cohort.features)
    if SCORE in cohort.measurements:
        unnamed[SCORE] = cohort.measurements[SCORE]
    for key in (*outcome.keys, *(covariate.key for covariate in cohort.covariates)):
        unnamed.pop(key, None)
    for key, column in unnamed.items():
        name = cohort.names.get(key, key)
        if key in features and key not in DEMOGRAPHICS and is_copy(column):
            copies[key] = features.pop(key)
        elif not radiomics_name(name) and is_near(column):
            near.append(name)
    remarks = list(cohort.remarks)
    if copies:
        named = ", ".join(cohort.names[key] for key in list(copies)[:_LISTED])
        remarks.append(f"Left out of the inputs, as the outcome in another form: {named}.")
    if near:
        remarks.append(
            f"The outcome can be told almost without error from {', '.join(near[:_LISTED])} alone. "
            "If the outcome was defined from it, or came before it, the result means nothing."
        )
    return replace(cohort, features=features, columns=cohort.columns | copies, remarks=remarks)


def _is_copy(column: Array, labels: Array) -> bool:
    """A number in the same order, or classes under other codes."""
    known = ~np.isnan(column)
    if labels.dtype.kind != "f" and len(np.unique(column[known])) != len(np.unique(labels[known])):
        return False
    return _agreement(column, labels) >= _COPY


def _agreement(column: Array, labels: Array) -> float:
    """From 0 to 1: how exactly the labels follow from the column, where that is filled."""
    known = ~np.isnan(column)
    column, labels = column[known], labels[known]
    if len(column) < _FEWEST_ROWS or not np.ptp(column) or len(np.unique(labels)) < 2:
        return 0.0
    if labels.dtype.kind == "f":
        return abs(float(np.corrcoef(rankdata(column), rankdata(labels))[0, 1]))
    values, codes = np.unique(column, return_inverse=True)
    classes = labels == np.unique(labels)[:, None]
    if len(values) <= 2 * len(classes):
        counts = np.array([np.bincount(codes[rows], minlength=len(values)) for rows in classes])
        # Each class weighs the same, or any column would agree with a rare outcome.
        return float((counts / counts.sum(axis=1, keepdims=True)).max(axis=0).sum() / len(classes))
    ranges = sorted((column[rows].min(), column[rows].max()) for rows in classes)
    return float(all(lower[1] < upper[0] for lower, upper in pairwise(ranges)))


def _codes(levels: list[float | str | None]) -> Array:
    numbers = {level: number for number, level in enumerate(dict.fromkeys(filter(None, levels)))}
    return np.array([numbers.get(level or "", np.nan) for level in levels], float)
