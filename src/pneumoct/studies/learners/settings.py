"""How a model of features is trained."""

from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from pneumoct.errors import InputError
from pneumoct.io.table import column_key
from pneumoct.train.choices import OutcomeKind, PaperModel
from pneumoct.train.settings import CohortSettings

INNER_FOLDS = 3
EARLY_STOPPING_SHARE = 0.2
# Each stops on another fifth of the patients; their mean is steadier than any one.
NETWORKS = 3


class RadiomicsSettings(CohortSettings):
    """The radiomics paper's protocol.

    Args:
        outcome: The column to predict: two classes, several, a number, or a time with `event`.
        event: For a time: the column that says whether it ended in the event or was censored.
        horizon: For a time: when the risk is stated. The default is about the median time.
        clinical: A spreadsheet to join to the table, by `case` or else by `patient`.
        outcome_kind: "classes" or "number", for a column of a few whole numbers.
        covariate: Columns that are always inputs, such as "CRP", or measurements such as "score".
        ct_feature: Columns that come from the CT though their names do not say so, such as "dl_*".
        model: "all", "demographic", or the paper's "1" to "4".
        params: For a manifest of scans: a PyRadiomics parameter file, for other features.
        positive: The positive one of two classes, or the event. Needed unless the names say it.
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

    event: str | None = None
    horizon: PositiveFloat | None = None
    outcome_kind: OutcomeKind | None = None
    covariate: tuple[str, ...] = ()
    ct_feature: tuple[str, ...] = ()
    model: PaperModel = PaperModel.ALL
    params: Path | None = None
    exclude: tuple[str, ...] = ()
    folds: int = Field(default=4, ge=2)
    repeats: PositiveInt = 10
    trials: PositiveInt = 20
    test_share: float = Field(default=0.2, ge=0, le=0.5)
    seed: int = Field(default=0, ge=0)

    @property
    def outcome_columns(self) -> list[str]:
        return [self.outcome, *filter(None, [self.event])]

    @field_validator("covariate", "ct_feature", "exclude", mode="before")
    @classmethod
    def _from_one(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    def model_post_init(self, context: object, /) -> None:
        if self.event is None:
            self.refuse_given("horizon", because="it is for a time to an `event`")
        else:
            self.refuse_given("outcome_kind", because="with an `event`, the outcome is a time")
            if column_key(self.event) == column_key(self.outcome):
                raise InputError("With an `event`, the `outcome` is the column of the times.")
        if self.params and self.model != PaperModel.ALL:
            raise InputError("`params` does not go with the paper's models. Leave out `model`.")
        left_out = set(map(column_key, (*self.exclude, *self.ignore)))
        if both := [name for name in self.covariate if column_key(name) in left_out]:
            raise InputError(f"'{both[0]}' is a `covariate`, so it cannot be left out too.")
