"""The one set of settings with which a table's rows of features were extracted."""

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.table import Table
from pneumoct.radiomics.mask_region import unnamed_region
from pneumoct.radiomics.stored import StoredSettings, has_size_of_lungs
from pneumoct.volume.feature_regions import WHOLE_LUNGS

_AERATED_VOLUME = "aeration_both_lungs_volume_ml"
# Aeration was also measured in a large enough area of ground glass.
_SMALLEST_LUNGS_ML = 1500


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
            stored, table.where([own == text for own in texts])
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
