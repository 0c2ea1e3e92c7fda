"""A classifier's cases, from a manifest of scans or pictures, or from a table of features."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from pneumoct.classify.classifier import FeatureModel, as_columns
from pneumoct.classify.covariates import (
    DEMOGRAPHICS,
    Covariate,
    Value,
    encoded_covariates,
    sex_number,
)
from pneumoct.classify.distribution import Traits, protocol_traits
from pneumoct.classify.outcome import Outcome, class_name
from pneumoct.classify.signatures import signatures_from_texts
from pneumoct.classify.views import Preparation, Views
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import is_measurement
from pneumoct.io.table import Table, column_key, read_table
from pneumoct.progress import Progress, silent
from pneumoct.radiomics.settings import Settings
from pneumoct.radiomics.stored import StoredSettings
from pneumoct.studies.cohorts.clinical import join_sheet
from pneumoct.studies.cohorts.columns import (
    IMAGE_SIGNATURE,
    SCORE,
    audit_columns,
    ct_columns,
    feature_columns,
    has_score,
    is_batch,
    is_circumstance,
    lists_scans,
    on_renamed_column,
    pneumoct_features,
    settings_of_rows,
)
from pneumoct.studies.cohorts.scans import (
    CaseFiles,
    MeasuredCase,
    case_views,
    each_input,
    scan_features,
)
from pneumoct.studies.cohorts.splits import SHEET_PATIENT, patient_ids
from pneumoct.studies.cohorts.variables import rows_with_outcome
from pneumoct.volume.geometry import Array

_SUMMARY_ROWS = {"total", "sum", "mean", "average", "median", "sd"}


@dataclass(frozen=True, eq=False)
class Cohort:
    """Row for row with `table`. Features and their display names are held by column key.

    `columns` (text or numbers) and `trivial` are for the shortcut audit, and never model inputs.
    `measurements` are the score and other figures of `measured_scans`. `views` are what an image
    classifier is shown. `unidentified` are the features that are not known to come from the CT.
    """

    table: Table
    features: dict[str, Array]
    names: dict[str, str]
    columns: dict[str, Array]
    traits: list[Traits | None]
    extraction: StoredSettings | None = None
    trivial: dict[str, Array] = field(default_factory=dict)
    image_signatures: Array | None = None
    duplicates: list[tuple[int, int]] = field(default_factory=list)
    covariates: dict[Covariate, list[Value]] = field(default_factory=dict)
    measurements: dict[str, Array] = field(default_factory=dict)
    measured_scans: bool = False
    views: list[Views] = field(default_factory=list)
    unidentified: frozenset[str] = frozenset()
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def inputs(self) -> dict[str, Array]:
        """Every column that a model could take, by key."""
        return self.measurements | self.features | encoded_covariates(self.covariates)

    @cached_property
    def circumstances(self) -> dict[str, Array]:
        """Where and how the scans were made, as far as that varies. Covariates are among them."""
        named = {named.key: _as_column(named, cells) for named, cells in self.covariates.items()}
        return {
            key: column
            for key, column in (self.columns | named).items()
            if is_circumstance(key) and len(np.unique(column)) > 1
        }

    @cached_property
    def learnable_columns(self) -> dict[str, Array]:
        """Without the constant `columns`, and text that no two patients share, such as a name."""
        found = {}
        for key, column in self.columns.items():
            cells = column[self.first_rows]
            is_shared = column.dtype.kind == "f" or len(set(cells)) < len(cells)
            if is_shared and len(np.unique(column)) > 1:
                found[key] = column
        return found

    @cached_property
    def first_rows(self) -> Array:
        """One for each patient."""
        return np.unique(self.patients, return_index=True)[1]

    def characteristics(self, outcome: Outcome) -> dict[str, Array]:
        """Age, sex, the score and the covariates by name: numbers, or text for a category."""
        sex = self.features["sex"]
        found = {
            "age": self.features["age"],
            "sex": np.select([sex == 0, sex == 1], ["female", "male"], ""),
        }
        if SCORE in self.measurements:
            found[SCORE] = self.measurements[SCORE]
        for covariate, values in self.covariates.items():
            if covariate.key not in found:
                found[covariate.name] = _as_column(covariate, values)
        return {name: column for name, column in found.items() if name not in outcome.keys}

    def where(self, keep: Array) -> Cohort:
        """Only the marked rows. Duplicates are to be found anew."""

        def cut(columns: dict[str, Array]) -> dict[str, Array]:
            return {key: column[keep] for key, column in columns.items()}

        signatures = self.image_signatures
        return replace(
            self,
            table=self.table.where(keep.tolist()),
            features=cut(self.features),
            columns=cut(self.columns),
            traits=list(compress(self.traits, keep)),
            trivial=cut(self.trivial),
            image_signatures=None if signatures is None else signatures[keep],
            duplicates=[],
            covariates={
                named: [*compress(cells, keep)] for named, cells in self.covariates.items()
            },
            measurements=cut(self.measurements),
            views=list(compress(self.views, keep)),
        )

    def with_levels_of(self, rows: Array) -> Cohort:
        """Each category knows only the levels that these training rows have."""
        covariates = {}
        for covariate, values in self.covariates.items():
            seen = {values[row] for row in rows}
            levels = covariate.levels and tuple(filter(seen.__contains__, covariate.levels))
            covariates[covariate.model_copy(update={"levels": levels})] = values
        return replace(self, covariates=covariates)

    @cached_property
    def patients(self) -> Array:
        """Ids that share one of `duplicates` (pairs of rows) become one, so no split parts them."""
        ids = patient_ids(self.table)
        groups = DisjointSet(ids)
        for first, second in self.duplicates:
            groups.merge(ids[first], ids[second])
        # A group goes by the first of its ids in the alphabet.
        return np.array([min(groups.subset(name)) for name in ids])


def _as_column(covariate: Covariate, values: list[Value]) -> Array:
    if covariate.levels is None:
        return np.array(values, float)
    return np.array([value or "" for value in values])


def _select_rows(table: Table, conditions: Sequence[str]) -> Table:
    """The rows that meet every condition, each of the form COLUMN=VALUE."""
    for condition in conditions:
        name, _, wanted = condition.partition("=")
        if column_key(name) not in table.headings or not wanted:
            raise InputError(
                f"The subset '{condition}' must be COLUMN=VALUE, for a column of {table.path.name}."
            )
        values = table.texts(column_key(name))
        keep = [class_name(value) == class_name(wanted) for value in values]
        if not any(keep):
            raise InputError(
                f"No row has {condition}. The values are: {', '.join(sorted(set(values))[:20])}."
            )
        table = table.where(keep)
    return table


def read_labelled(
    manifest: Path,
    subset: Sequence[str],
    *outcome: Outcome | str,
    clinical: Path | None = None,
) -> tuple[Table, list[str]]:
    """The rows to use, with remarks on those that lack the outcome, a partner or a batch's score.

    `outcome` is a model's, or the names of its columns. The default is `label`.
    """
    columns: dict[str, Outcome | None] = {}
    for each in outcome or ["label"]:
        columns |= {each: None} if isinstance(each, str) else each.by_column
    table, remarks = _read_joined(manifest, clinical, ["patient", *map(column_key, columns)])
    table = _select_rows(table, subset)
    if is_batch(table):
        scored = table.where([bool(score) for score in table.texts(SCORE)])
        if not len(scored):
            raise InputError(f"No case of {manifest.name} has a score.")
        if unscored := len(table) - len(scored):
            remarks.append(f"{unscored} of the batch's cases have no score and are left out.")
        table = scored
    for column, known in columns.items():
        remarks += on_renamed_column(table, column)
        table, without = rows_with_outcome(table, column, known)
        remarks += without
    for row, patient in enumerate(table.texts("patient")):
        if class_name(patient).rstrip(":") in _SUMMARY_ROWS:
            raise table.error(row, f"'{patient}' is no patient. Remove the rows of totals.")
    return table, remarks


def _read_joined(
    manifest: Path, clinical: Path | None, required: list[str]
) -> tuple[Table, list[str]]:
    if clinical is None:
        return read_table(manifest, required), []
    joined = join_sheet(manifest, clinical, unmatched="are left out")
    found = joined.table.headings
    for key in required:
        if key not in found and not (key == "patient" and SHEET_PATIENT in found):
            raise InputError(
                f"Neither {manifest.name} nor {clinical.name} has a column named '{key}'."
            )
    # To fill in all of a patient's covariates would weaken them, and so flatter the CT.
    return joined.table.where(joined.matched), joined.remarks


def load_cohort(
    table: Table,
    settings: Callable[[], Settings | None] = Settings,
    cache: Path | None = None,
    progress: Progress = silent,
    *,
    not_features: Sequence[str] = (),
    ct_features: Sequence[str] = (),
    expected: Sequence[str] = (),
    covariates: Sequence[Covariate] = (),
) -> Cohort:
    """`expected` names a model's features; without it, the features are told from the table.

    `settings` is asked only if the table lists scans.
    """
    given = [
        key for key in map(column_key, expected) if key in table.headings.keys() - table.joined
    ]
    if lists_scans(table) and not given:
        # A faulty cell is refused now, before any scan is read.
        for covariate in covariates:
            if not covariate.measured:
                covariate.read(table)
        chosen = settings()
        cohort = _of_files(table, lambda case: scan_features(case, chosen, cache), progress)
        extraction = StoredSettings(**chosen.to_dict()) if chosen else None
        cohort = replace(cohort, extraction=extraction, measured_scans=True)
        return _with_covariates(cohort, covariates)
    excluded = {*map(column_key, not_features), *(named.key for named in covariates)}
    features = {}
    for key in dict.fromkeys(feature_columns(table, ct_features) + given):
        if key not in excluded:
            try:
                features[key] = np.array(table.numbers(key))
            except InputError:
                if key in given or not expected:
                    raise
    is_blank = np.isnan(list(features.values())).all(axis=0)
    if features.keys() - {SCORE} and is_blank.any():
        problem = "every feature is missing. If its region is empty, remove the row."
        raise table.error(int(is_blank.argmax()), problem)
    cohort, of_ct = _of_table(table, features), ct_columns(table, ct_features)
    # A table that was cut from a batch's may keep its measurements. Those are no shortcuts.
    measured = set(filter(is_measurement, of_ct)) - set(map(column_key, not_features))
    is_scored = SCORE in measured and has_score(table)
    cohort = replace(
        cohort,
        columns={key: column for key, column in cohort.columns.items() if key not in measured},
        image_signatures=_batch_signatures(table, cohort.remarks) if is_batch(table) else None,
        measurements={SCORE: np.array(table.numbers(SCORE))} if is_scored else {},
        measured_scans=is_batch(table),
        unidentified=frozenset(features.keys() - of_ct),
    )
    return _with_covariates(cohort, covariates)


def _batch_signatures(table: Table, remarks: list[str]) -> Array | None:
    texts = table.texts(IMAGE_SIGNATURE)
    if (signatures := signatures_from_texts(texts)) is None:
        problem = f"not every row has its '{IMAGE_SIGNATURE}'. Run the batch again to add them"
    elif 2 * len(set(texts)) < len(set(map(str.casefold, table.texts("patient")))):
        problem = f"most rows share their '{IMAGE_SIGNATURE}'"
    else:
        return signatures
    remarks.append(f"The scans were not compared for duplicates: {problem}.")
    return None


def _with_covariates(cohort: Cohort, covariates: Sequence[Covariate]) -> Cohort:
    """Covariates are inputs, so they leave the columns that are audited as shortcuts."""
    table, values = cohort.table, {}
    scanned = cohort.measurements | cohort.features if lists_scans(table) else {}
    known = {key: cohort.features[key] for key in DEMOGRAPHICS}
    for covariate in covariates:
        columns = known | scanned if covariate.measured else known
        if covariate.key in columns:
            values[covariate] = list(map(covariate.parse, columns[covariate.key].tolist()))
        elif covariate.column_in(table):
            values[covariate] = covariate.read(table)
        else:
            raise InputError(f"The model needs {covariate.name}, which {table.path.name} lacks.")
    taken = {covariate.column_in(table) for covariate in covariates}
    columns = {key: column for key, column in cohort.columns.items() if key not in taken}
    return replace(cohort, covariates=values, columns=columns)


def _of_table(table: Table, features: dict[str, Array]) -> Cohort:
    """What the table itself says of its cases, without opening their files."""
    columns, remarks = audit_columns(table, features)
    age, sex = np.array(table.ages_years(), float), np.array(list(map(sex_number, table.sexes())))
    names = table.headings | {name: name for name in DEMOGRAPHICS}
    has_features = "settings" in table.headings and bool(pneumoct_features(table))
    is_ours = has_features or is_batch(table)
    traits: list[Traits | None] = [
        protocol_traits(codes.split(), kernel) if is_ours else None
        for codes, kernel in zip(table.texts("notes"), table.optional_texts("kernel"), strict=True)
    ]
    extraction = settings_of_rows(table) if has_features else None
    features = features | {"age": age, "sex": sex}
    return Cohort(table, features, names, columns, traits, extraction, remarks=remarks)


def _of_files(
    table: Table, measure: Callable[[CaseFiles], MeasuredCase], progress: Progress
) -> Cohort:
    """With what the cases' files show. The table's age and sex overrule the headers'."""
    cohort, cases = _of_table(table, {}), each_input(table, measure, progress)
    features = as_columns([case.features for case in cases])
    for name in DEMOGRAPHICS:
        stated = cohort.features[name]
        features[name] = np.where(np.isnan(stated), features[name], stated)
    headers = {
        name: np.array([case.header[name] or "" for case in cases]) for name in cases[0].header
    }
    return replace(
        cohort,
        features=features,
        names=cohort.names | {column_key(name): name for case in cases for name in case.features},
        columns=headers | cohort.columns,
        traits=[case.traits for case in cases],
        trivial=as_columns([case.trivial for case in cases]),
        image_signatures=np.array([case.signature for case in cases]),
        measurements=as_columns([case.measurements for case in cases]),
        views=[case.views for case in cases if case.views],
    )


def load_image_cohort(
    table: Table, preparation: Preparation, cache: Path | None, progress: Progress
) -> Cohort:
    if "path" not in table.headings:
        raise InputError(f"{table.path.name} needs a 'path' column, of scans or pictures.")
    return _of_files(table, lambda case: case_views(case, preparation, cache), progress)


def cohort_for(model: FeatureModel, table: Table, cache: Path | None, progress: Progress) -> Cohort:
    """The table's cases, with features that were extracted as the model's were."""
    # A table that lacks a covariate is refused now, before any scan is read.
    model.covariate_values(table)
    cohort = load_cohort(
        table,
        model.scan_settings,
        cache,
        progress,
        not_features=model.outcome.columns,
        expected=model.card.features,
        covariates=model.covariates,
    )
    model.require_rows(table.path.name, cohort.extraction)
    return cohort
