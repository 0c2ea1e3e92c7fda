"""Keeping a patient, and copies of their case, on one side of every split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pneumoct.classify.cards import ClassifierCard, SeenCases
from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.scaling import Scaling
from pneumoct.errors import InputError
from pneumoct.io.table import Table
from pneumoct.models.seen import Seen
from pneumoct.studies.datasets.cohort import Cohort
from pneumoct.studies.datasets.duplicates import MINIMUM_FEATURES, Signatures, feature_signatures
from pneumoct.studies.datasets.splits import marked_as_test, split_name
from pneumoct.volume.geometry import Array

_FEW_VALUES = 12


def telling_columns(names: Sequence[str], values: Array) -> list[int]:
    """Those in which two patients do not agree by chance. A copy may bear another age and sex."""
    return [
        position
        for position, name in enumerate(names)
        if name not in DEMOGRAPHICS and len(np.unique(values[:, position])) > _FEW_VALUES
    ]


def link_copies(cohort: Cohort) -> Cohort:
    """Find cases filed under two patients. Across the table's own split, that is refused."""
    table, patients = cohort.table, cohort.patients
    values = np.column_stack(list(cohort.features.values()))
    scaled = Scaling.fit(values)(values)
    columns = telling_columns(list(cohort.features), values)
    sides, copies = [split_name(text) for text in table.texts("split")], set()
    for kind, rows in _signatures(cohort, scaled, columns).items():
        for row, earlier in Signatures.of(rows, kind).matches(rows):
            if row <= earlier or patients[row] == patients[earlier]:
                continue
            if sides[row] != sides[earlier]:
                raise table.error(
                    row,
                    f"this duplicates line {table.lines[earlier]} (the same {kind}), on the other "
                    "side of the split. Remove one of them.",
                )
            copies.add((earlier, row))
    return replace(cohort, copies=sorted(copies))


def seen_cases(
    cohort: Cohort, rows: Array, scaled: Array | None = None, columns: Sequence[int] = ()
) -> SeenCases:
    """What a card keeps of its training `rows`. `columns` are the telling ones of `scaled`."""
    ids = cohort.table.texts("patient")
    patients = Seen.of((ids[row].casefold() for row in rows), ())
    stored = {
        kind: Signatures.of(signatures[rows], kind).stored()
        for kind, signatures in _signatures(cohort, scaled, columns).items()
    }
    return SeenCases(
        **dict(patients),
        columns=tuple(columns),
        image=stored.get("image"),
        features=stored.get("features"),
    )


def unseen_rows(card: ClassifierCard, table: Table) -> Table:
    """The rows to test on, if the model has trained on none of their patients."""
    if (is_test := marked_as_test(table)) is not None and is_test.any():
        table = table.where(is_test.tolist())
    # A wrong label is refused now, before any scan is read.
    card.outcome.labels(table)
    ids = (name.casefold() for name in table.texts("patient", required=True))
    if known := card.seen.among(ids):
        raise InputError(
            f"The model was trained on {len(known)} of these patients, such as '{known[0]}'. Test "
            "on others. If two cohorts merely number their patients alike, give the ids a prefix."
        )
    return table


def refuse_seen_copies(seen: SeenCases, cohort: Cohort, scaled: Array | None = None) -> None:
    """`scaled` holds a feature model's inputs."""
    stored = {"image": seen.image, "features": seen.features}
    for kind, rows in _signatures(cohort, scaled, seen.columns).items():
        if (known := stored[kind]) and (copies := Signatures.from_stored(known).matches(rows)):
            raise cohort.table.error(
                copies[0][0], f"the model was trained on the same {kind}, under another patient id."
            )


def _signatures(cohort: Cohort, scaled: Array | None, columns: Sequence[int]) -> dict[str, Array]:
    found = {}
    if cohort.image_signatures is not None:
        found["image"] = cohort.image_signatures
    if scaled is not None and len(columns) >= MINIMUM_FEATURES:
        found["features"] = feature_signatures(scaled[:, list(columns)])
    return found
