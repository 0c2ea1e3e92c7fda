"""How a model of features is trained."""

from pathlib import Path

from pydantic import Field, PositiveInt, field_validator

from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import IDENTITY
from pneumoct.io.table import column_key
from pneumoct.train.choices import OutcomeKind, PaperModel
from pneumoct.train.settings import CohortSettings

INNER_FOLDS = 3
EARLY_STOPPING_SHARE = 0.2
# Each stops on another fifth of the patients; their mean is steadier than any one.
NETWORKS = 3


# Columns that say what kind of table this is, or that every model is offered.
_IN_USE = (*IDENTITY, "split", "path", "settings", "score", "age", "sex")


class RadiomicsSettings(CohortSettings):
    """The radiomics paper's protocol.

    Args:
        outcome: The column to predict: two classes, several, or a number.
        outcome_kind: "classes" or "number", for a column of a few whole numbers.
        covariate: Columns that are always inputs, such as "CRP", or measurements such as "score".
        ct_feature: Columns that come from the CT though their names do not say so, such as "dl_*".
        model: "all", "demographic", or the paper's "1" to "4".
        params: For a manifest of scans: a PyRadiomics parameter file, for other features.
        positive: The positive one of two classes. Needed unless their names say it.
        subset: Conditions on the rows, such as "kernel=B70f".
        exclude: Columns that would be inputs and shall not be: features, "age" or "sex".
        ignore: Columns that are neither inputs nor shortcuts, such as other outcomes.
        key: A column to copy into predictions.csv, to join it to your table.
        folds, repeats: Of the cross-validation.
        trials: Tuning trials inside each fold.
        test_share: Patients set aside for the test, if there is no `split` column.
        seed: Of every random choice.
        cache: Where extracted features are kept. The default is beside the output.

    >>> RadiomicsSettings(outcome="length_of_stay", covariate=["CRP", "score"]).repeats
    10
    """

    outcome_kind: OutcomeKind | None = None
    covariate: tuple[str, ...] = ()
    ct_feature: tuple[str, ...] = ()
    model: PaperModel = PaperModel.ALL
    params: Path | None = None
    exclude: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    folds: int = Field(default=4, ge=2)
    repeats: PositiveInt = 10
    trials: PositiveInt = 20
    test_share: float = Field(default=0.2, ge=0, le=0.5)
    seed: int = Field(default=0, ge=0)

    @field_validator("covariate", "ct_feature", "exclude", "ignore", mode="before")
    @classmethod
    def _from_one(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    def model_post_init(self, context: object, /) -> None:
        if self.params and self.model != PaperModel.ALL:
            raise InputError("`params` does not go with the paper's models. Leave out `model`.")
        left_out = set(map(column_key, (*self.exclude, *self.ignore)))
        if both := [name for name in self.covariate if column_key(name) in left_out]:
            raise InputError(f"'{both[0]}' is a `covariate`, so it cannot be left out too.")
        if needed := [
            name for name in self.ignore if column_key(name) in {column_key(self.outcome), *_IN_USE}
        ]:
            raise InputError(f"`ignore` cannot take '{needed[0]}'. For an input, use `exclude`.")
