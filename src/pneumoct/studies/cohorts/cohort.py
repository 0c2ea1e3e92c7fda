"""A classifier's cases, from a manifest of scans or from a table of features."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from pneumoct.classify.covariates import (
    DEMOGRAPHICS,
    Covariate,
    Value,
    encoded_covariates,
    sex_number,
)
from pneumoct.classify.distribution import Traits, protocol_traits
from pneumoct.classify.feature_model import FeatureModel, as_columns
from pneumoct.classify.outcome import Outcome
from pneumoct.classify.signatures import signatures_from_texts
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import MEASUREMENTS
from pneumoct.io.table import NONE, Table, column_key, read_table
from pneumoct.progress import Progress
from pneumoct.radiomics.settings import Settings
from pneumoct.radiomics.stored import StoredSettings
from pneumoct.studies.cohorts.columns import (
    IMAGE_SIGNATURE,
    SCORE,
    audit_columns,
    is_batch,
    is_numeric,
    likely_features,
    lists_scans,
    on_renamed_column,
    own_features,
    settings_of_rows,
)
from pneumoct.studies.cohorts.scans import CaseFiles, ScanFeatures, scan_features
from pneumoct.studies.cohorts.variables import rows_with_outcome
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import STRUCTURES

_LISTED_FAILURES = 10

Measured = TypeVar("Measured")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Row for row with `table`. Features and their display names are held by column key.

    `columns` (text or numbers) and `trivial` are for the shortcut audit, and never model inputs.
    `measurements` are the score and other figures of `measured_scans`.
    """

    table: Table
    features: dict[str, Array]
    names: dict[str, str]
    columns: dict[str, Array]
    traits: list[Traits | None]
    extraction: StoredSettings | None
    trivial: dict[str, Array] = field(default_factory=dict)
    image_signatures: Array | None = None
    copies: list[tuple[int, int]] = field(default_factory=list)
    covariates: dict[Covariate, list[Value]] = field(default_factory=dict)
    measurements: dict[str, Array] = field(default_factory=dict)
    measured_scans: bool = False
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def inputs(self) -> dict[str, Array]:
        """Every column that a model could take, by key."""
        return self.measurements | self.features | encoded_covariates(self.covariates)

    def clinical_inputs(self) -> list[Array]:
        """Those of the covariates that are known without a scan, besides age and sex."""
        clinical = {
            own: values
            for own, values in self.covariates.items()
            if not own.measured and own.key not in DEMOGRAPHICS
        }
        return list(encoded_covariates(clinical).values())

    def with_levels_of(self, rows: Array) -> Cohort:
        """Each category knows only the levels that these training rows have."""
        covariates = {}
        for own, values in self.covariates.items():
            seen = {values[row] for row in rows}
            levels = own.levels and tuple(level for level in own.levels if level in seen)
            covariates[own.model_copy(update={"levels": levels})] = values
        return replace(self, covariates=covariates)

    @cached_property
    def patients(self) -> Array:
        """Ids that share one of `copies` (pairs of rows) become one, so no split parts them."""
        ids = [name.casefold() for name in self.table.texts("patient", required=True)]
        groups = DisjointSet(ids)
        for first, second in self.copies:
            groups.merge(ids[first], ids[second])
        # A group goes by the first of its ids in the alphabet.
        return np.array([min(groups.subset(name)) for name in ids])


@dataclass(frozen=True)
class Extraction:
    """How to get features where the manifest gives scans."""

    settings: Callable[[], Settings | None]
    cache: Path | None
    progress: Progress


def _select_rows(table: Table, conditions: Sequence[str]) -> Table:
    """The rows that meet every condition, each of the form COLUMN=VALUE."""
    for condition in conditions:
        name, _, wanted = condition.partition("=")
        if column_key(name) not in table.headings or not wanted:
            raise InputError(
                f"The subset '{condition}' must be COLUMN=VALUE, for a column of {table.path.name}."
            )
        values = table.texts(column_key(name))
        keep = [value.casefold() == wanted.strip().casefold() for value in values]
        if not any(keep):
            raise InputError(
                f"No row has {condition}. The values are: {', '.join(sorted(set(values))[:20])}."
            )
        table = table.where(keep)
    return table


def read_labelled(
    manifest: Path, subset: Sequence[str], outcome: Outcome | str = "label"
) -> tuple[Table, list[str]]:
    """The rows to use, with remarks on those that lack the outcome or, in a batch, a score.

    `outcome` is a model's, or the name of the column.
    """
    column, known = (outcome, None) if isinstance(outcome, str) else (outcome.column, outcome)
    table = _select_rows(read_table(manifest, ("patient", column_key(column))), subset)
    remarks = on_renamed_column(table, column)
    if is_batch(table):
        scored = table.where([bool(score) for score in table.texts(SCORE)])
        if not len(scored):
            raise InputError(f"No case of {manifest.name} has a score.")
        if unscored := len(table) - len(scored):
            remarks.append(f"{unscored} of the batch's cases have no score and are left out.")
        table = scored
    table, without = rows_with_outcome(table, column, known)
    return table, remarks + without


def load_cohort(
    table: Table,
    extraction: Extraction,
    *,
    not_features: Sequence[str] = (),
    expected: Sequence[str] = (),
    covariates: Sequence[Covariate] = (),
) -> Cohort:
    """`expected` names a model's features; without it, the features are told from the table."""
    given = [key for key in map(column_key, expected) if key in table.headings]
    if lists_scans(table) and not given:
        # A faulty cell is refused now, before any scan is read.
        for covariate in covariates:
            if not covariate.measured:
                covariate.read(table)
        return _with_covariates(_with_scans(table_cohort(table, {}), extraction), covariates)
    excluded = {*map(column_key, not_features), *(own.key for own in covariates)}
    features = {}
    for key in dict.fromkeys(likely_features(table) + given):
        if key not in excluded:
            try:
                features[key] = np.array(table.numbers(key))
            except InputError:
                if key in given or not expected:
                    raise
    if features.keys() - {SCORE}:
        is_blank = np.isnan(list(features.values())).all(axis=0)
        if is_blank.any():
            raise table.error(
                int(is_blank.argmax()),
                "every feature is missing. If its region is empty, remove the row.",
            )
    cohort = _with_score(_with_batch(table_cohort(table, features)), not_features)
    return _with_covariates(cohort, covariates)


def _with_score(cohort: Cohort, excluded: Sequence[str]) -> Cohort:
    """A table that was cut from a batch's may keep its measurements. Those are no shortcuts."""
    table, ours = cohort.table, set(MEASUREMENTS) - set(map(column_key, excluded))
    columns = {key: column for key, column in cohort.columns.items() if key not in ours}
    has_score = SCORE in ours and is_numeric(table, SCORE)
    score = {SCORE: np.array(table.numbers(SCORE))} if has_score else {}
    return replace(cohort, columns=columns, measurements=score)


def _with_batch(cohort: Cohort) -> Cohort:
    """With what a batch's table holds of its scans."""
    table = cohort.table
    if not is_batch(table):
        return cohort
    cohort = replace(cohort, measured_scans=True)
    texts = table.texts(IMAGE_SIGNATURE)
    signatures = signatures_from_texts(texts)
    if signatures is None:
        problem = f"not every row has its '{IMAGE_SIGNATURE}'. Run the batch again to add them"
    elif 2 * len(set(texts)) < len(set(table.texts("patient"))):
        problem = f"most rows share their '{IMAGE_SIGNATURE}'"
    else:
        return replace(cohort, image_signatures=signatures)
    return replace(cohort, remarks=[f"The scans were not compared for duplicates: {problem}."])


def _with_covariates(cohort: Cohort, covariates: Sequence[Covariate]) -> Cohort:
    """Covariates are inputs, so they leave the columns that are audited as shortcuts."""
    table, values = cohort.table, {}
    scanned = cohort.measurements | cohort.features if lists_scans(table) else {}
    for own in covariates:
        if own.key in DEMOGRAPHICS:
            values[own] = [own.parse(number) for number in cohort.features[own.key].tolist()]
        elif own.measured and own.key in scanned:
            values[own] = [own.parse(number) for number in scanned[own.key].tolist()]
        elif own.column_in(table):
            values[own] = own.read(table)
        else:
            raise InputError(f"The model needs {own.name}, which {table.path.name} lacks.")
    taken = {own.column_in(table) for own in covariates}
    columns = {key: column for key, column in cohort.columns.items() if key not in taken}
    return replace(cohort, covariates=values, columns=columns)


def table_cohort(table: Table, features: dict[str, Array]) -> Cohort:
    """What the table itself says of its cases, without opening their files."""
    columns = audit_columns(table, features)
    features["age"] = np.array(table.ages_years(), float)
    features["sex"] = np.array([sex_number(sex) for sex in table.sexes()])
    names = table.headings | {name: name for name in DEMOGRAPHICS}
    has_features = "settings" in table.headings and bool(own_features(table))
    if not has_features and not is_batch(table):
        return Cohort(table, features, names, columns, [None] * len(table), None)
    traits: list[Traits | None] = [
        protocol_traits(codes.split(), kernel)
        for codes, kernel in zip(table.texts("notes"), table.optional_texts("kernel"), strict=True)
    ]
    extraction = settings_of_rows(table) if has_features else None
    return Cohort(table, features, names, columns, traits, extraction)


def _with_scans(cohort: Cohort, extraction: Extraction) -> Cohort:
    settings = extraction.settings()
    extract = partial(scan_features, settings=settings, cache=extraction.cache)
    scans = each_input(cohort.table, extract, extraction.progress)
    return replace(
        with_measured(cohort, scans),
        extraction=StoredSettings(**settings.to_dict()) if settings else None,
        measurements=as_columns([scan.measurements for scan in scans]),
        measured_scans=True,
    )


def with_measured(cohort: Cohort, scans: Sequence[ScanFeatures]) -> Cohort:
    """The cohort with what its files showed. The table's age and sex overrule the headers'."""
    features = as_columns([scan.values for scan in scans])
    for name in DEMOGRAPHICS:
        features[name] = np.where(
            np.isnan(cohort.features[name]), features[name], cohort.features[name]
        )
    from_headers = {
        name: np.array([scan.header[name] or "" for scan in scans]) for name in scans[0].header
    }
    trivial_names = dict.fromkeys(name for scan in scans for name in scan.trivial)
    return replace(
        cohort,
        features=features,
        names=cohort.names | {column_key(name): name for own in scans for name in own.values},
        columns=from_headers | cohort.columns,
        traits=[protocol_traits(scan.codes, scan.header["kernel"]) for scan in scans],
        trivial={
            name: np.array([scan.trivial.get(name, np.nan) for scan in scans], float)
            for name in trivial_names
        },
        image_signatures=np.array([scan.signature for scan in scans], np.float32),
    )


def each_input(
    table: Table, measure: Callable[[CaseFiles], Measured], progress: Progress
) -> list[Measured]:
    """Every row is tried, so that one run names all that fail; none is dropped in silence."""
    scans, failures = [], []
    masks = {
        name: table.paths(name, keyword=NONE)
        for name in STRUCTURES
        if name == "lungs" or table.names_files(name)
    }
    series, removed = table.optional_texts("series"), table.optional_texts("removed")
    for row, path in enumerate(table.paths("path")):
        given = {name: mask for name in masks if (mask := masks[name][row])}
        blank = tuple(name for name in masks if table.texts(name)[row].casefold() == NONE)
        try:
            if path is None:
                raise InputError("the 'path' cell is empty.")
            scans.append(measure(CaseFiles(path, given, series[row] or None, blank, removed[row])))
        except InputError as error:
            failures.append(str(table.error(row, str(error))))
        progress(row + 1, len(table), "reading the cases")
    if failures:
        listed = "".join(f"\n  {failure}" for failure in failures[:_LISTED_FAILURES])
        raise InputError(
            f"{len(failures)} scan(s) cannot be measured. Mend or remove their rows:{listed}"
        )
    return scans


def cohort_for(model: FeatureModel, table: Table, cache: Path | None, progress: Progress) -> Cohort:
    """The table's cases, with features that were extracted as the model's were."""
    extraction = Extraction(model.scan_settings, cache, progress)
    # A table that lacks a covariate is refused now, before any scan is read.
    model.covariate_values(table)
    cohort = load_cohort(
        table,
        extraction,
        not_features=[model.outcome.column],
        expected=model.features,
        covariates=model.covariates,
    )
    model.require_rows(table.path.name, cohort.extraction)
    return cohort
