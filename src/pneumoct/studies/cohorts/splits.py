"""Splits that never part a patient, and that spread the outcome evenly.

Labels are an outcome's `strata`: booleans, class numbers, or floats for a number.
"""

import numpy as np

from pneumoct.classify.outcome import Outcome, class_name
from pneumoct.io.table import Table
from pneumoct.volume.geometry import Array

# Where a clinical sheet that is joined by case says who the patients are.
SHEET_PATIENT = "clinical_patient"

_SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation", "dev"), "validation")
# A number is stratified by up to this many bands, each of at least so many patients.
_MOST_BANDS, _BAND_PATIENTS = 5, 8

# Row numbers to train and to test on, and those of each fold of each repeat.
Split = tuple[Array, Array]
Repeats = list[list[Split]]


def patient_ids(table: Table) -> list[str]:
    """P01 and p01 are one patient."""
    column = SHEET_PATIENT if SHEET_PATIENT in table.headings else "patient"
    return [name.casefold() for name in table.texts(column, required=True)]


def split_name(text: str) -> str | None:
    return _SPLIT_NAMES.get(class_name(text))


def marked_as_test(table: Table) -> Array | None:
    """The rows that the `split` column sets aside: `test` or, failing that, `validation`."""
    if "split" not in table.headings:
        return None
    splits, by_patient, source = [], dict[str, str](), table.source("split")
    for row, (text, patient) in enumerate(
        zip(table.texts("split", required=True), patient_ids(table), strict=True)
    ):
        if (split := split_name(text)) is None:
            raise source.error(row, f"the split must be train, validation or test, not '{text}'.")
        if (earlier := by_patient.setdefault(patient, split)) != split:
            raise source.error(row, f"this patient is in both {earlier} and {split}.")
        splits.append(split)
    return np.array(splits) == ("test" if "test" in splits else "validation")


def _places(labels: Array, patients: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """For each row: its patient's rank in a shuffle of their stratum, that stratum's size, and the
    number of patients in the strata before it.
    """
    _, patient = np.unique(patients, return_inverse=True)
    strata = _strata(labels, patient)
    ranks = np.empty(len(strata), int)
    for stratum in np.unique(strata):
        ranks[strata == stratum] = rng.permutation(np.count_nonzero(strata == stratum))
    sizes, of_row = np.bincount(strata), strata[patient]
    return ranks[patient], sizes[of_row], (np.cumsum(sizes) - sizes)[of_row]


def _strata(labels: Array, patient: Array) -> Array:
    """For each patient: the class of most of their scans, or the band of their mean number."""
    scans = np.bincount(patient)
    if labels.dtype.kind == "f":
        order = np.argsort(np.bincount(patient, labels) / scans, kind="stable")
        bands = np.clip(len(scans) // _BAND_PATIENTS, 1, _MOST_BANDS)
        return np.argsort(order) * bands // len(scans)
    votes = np.zeros((len(scans), int(labels.max()) + 1))
    np.add.at(votes, (patient, labels.astype(int)), 1)
    # Of classes that tie, the last wins.
    return votes.shape[1] - 1 - votes[:, ::-1].argmax(axis=1)


def patient_folds(
    labels: Array, patients: Array, count: int, rng: np.random.Generator
) -> list[Split]:
    """Row numbers to train and to test on, with each stratum's patients spread evenly.

    The patients are dealt here, as for the test set: StratifiedGroupKFold would give other folds
    for the same seed, and so other figures than saved models and the manual have.
    """
    from sklearn.model_selection import PredefinedSplit

    ranks, sizes, before = _places(labels, patients, rng)
    if sizes.max() < count:
        # No stratum would reach the last folds, so each is dealt on from where the last one ended.
        ranks = ranks + before
    return list(PredefinedSplit(ranks % count).split())


def patient_share(labels: Array, patients: Array, share: float, rng: np.random.Generator) -> Array:
    """Marks the rows of that share of each stratum's patients, but never all of them."""
    ranks, sizes, _ = _places(labels, patients, rng)
    return ranks < np.minimum(np.ceil(share * sizes), sizes - 1)


def tested_rows(repeats: Repeats) -> Array:
    return np.sort(np.concatenate([test for _, test in repeats[0]]))


def fewest_patients(outcome: Outcome, labels: Array, patients: Array) -> int:
    """How many have the rarest class that occurs, or the event. A number has two halves."""
    counts = [len(set(patients[marked])) for marked in outcome.needed(labels).values()]
    return min(filter(None, counts), default=0) if counts else len(set(patients)) // 2
