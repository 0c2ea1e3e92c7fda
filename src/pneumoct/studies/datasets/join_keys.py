"""The columns by which predictions are joined to the user's table."""

import re

from pneumoct.errors import InputError
from pneumoct.io.table import Table, column_key
from pneumoct.studies.datasets.columns import is_batch

# predictions.csv has these of its own.
_TAKEN = re.compile(r"set|line|label|repeat|fold|would_abstain|(probability|predicted)(_.*)?")


def join_keys(table: Table, key: str | None, *, named: bool) -> dict[str, list[str]]:
    """The cells to copy, by heading.

    A model folder is made to be passed on. So unless the output is `named`, or the user asks for a
    `key`, nothing that holds a patient's id is copied.
    """
    keys = {"patient": table.texts("patient")} if named else {}
    if "case" in table.headings and (named or not _cases_name_patients(table)):
        keys["case"] = table.texts("case")
    if is_batch(table):
        keys["manifest_line"] = table.texts("line")
    if key is not None:
        if (wanted := column_key(key)) not in table.headings:
            raise InputError(f"{table.path.name} has no column named '{key}'.")
        if _TAKEN.fullmatch(wanted):
            raise InputError(f"predictions.csv has its own '{wanted}'. Give another `key`.")
        heading = wanted if wanted in ("patient", "case") else table.headings[wanted]
        keys[heading] = table.texts(wanted)
    return keys


def _cases_name_patients(table: Table) -> bool:
    """A short id, such as 7, counts only as a word of its own."""
    for case, patient in zip(table.texts("case"), table.texts("patient"), strict=True):
        pattern = (
            re.escape(patient)
            if len(patient) > 4
            else rf"(?<![^\W_]){re.escape(patient)}(?![^\W_]{{2}})"
        )
        if re.search(pattern, case, re.IGNORECASE):
            return True
    return False
