"""The bases of typed documents (cards, metrics, answers) and of a workflow's settings."""

from pydantic import BaseModel, ConfigDict, ValidationError

from pneumoct.errors import InputError
from pneumoct.io.stored_json import first_problem


class Document(BaseModel):
    """`model_json_schema()` gives its JSON Schema, and `model_dump(mode="json")` its content."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        # Most commands read few of these, so each is compiled when it is first used.
        defer_build=True,
        populate_by_name=True,
        protected_namespaces=(),
    )


class WorkflowSettings(Document):
    """A value that is unknown, out of range or without effect raises an `InputError`."""

    model_config = ConfigDict(extra="forbid")

    def __init__(self, **values: object) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(f"{first_problem(error)}.") from error

    def refuse_given(self, *names: str, because: str) -> None:
        for name in names:
            if name in self.model_fields_set and getattr(self, name) is not None:
                raise InputError(f"`{name}` has no effect here: {because}.")
