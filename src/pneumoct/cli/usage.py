"""Options: how messages spell them, and refusing one that is repeated or has no effect."""

import re
from collections.abc import Collection
from copy import copy
from typing import TYPE_CHECKING, Any, TypeVar

from typer import BadParameter, Context
from typer.core import TyperCommand, TyperOption

from pneumoct.errors import InputError

if TYPE_CHECKING:
    from pneumoct.models.document import WorkflowSettings

Kind = TypeVar("Kind", bound="WorkflowSettings")

# Those of all commands, which Typer builds before it runs any.
_FLAGS: set[str] = set()


def with_flags(message: str) -> str:
    """The library names a setting as `hu_offset`; the command calls it --hu-offset."""

    def flag(found: re.Match[str]) -> str:
        spelt = f"--{found[1].replace('_', '-')}"
        return spelt if spelt in _FLAGS else found[0]

    return re.sub(r"`([a-z][a-z0-9_]*)`", flag, message)


class StrictCommand(TyperCommand):
    """Refuses two values for an option that takes one, where Typer would keep the last."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        _FLAGS.update(flag for parameter in self.params for flag in parameter.opts)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single = [one for one in self.params if isinstance(one, TyperOption) and not one.multiple]
        # A copy in which every option may be repeated sees all the values.
        lenient = copy(self)
        lenient.params = [copy(one) for one in self.params]
        for one in lenient.params:
            one.multiple = True
        values, _, _ = lenient.make_parser(ctx).parse_args(list(args))
        for option in single:
            if len(set(values.get(option.name or "", ()))) > 1:
                flags = "/".join((*option.opts, *option.secondary_opts))
                raise BadParameter(f"{flags} is given twice, but takes one value.", ctx)
        return super().parse_args(ctx, args)


def given_settings(kind: type[Kind], context: Context, **derived: object) -> Kind:
    """From the options that were typed, so that the library can refuse one without effect."""
    given = {name: context.params[name] for name in _given(context, kind.model_fields)}
    try:
        return kind(**given | derived)
    except InputError as error:
        raise BadParameter(with_flags(str(error))) from error


def refuse_given(context: Context, names: Collection[str], circumstance: str) -> None:
    """For options that the library never sees, and so cannot refuse itself."""
    for flags in _given(context, names).values():
        raise BadParameter(f"{flags} has no effect {circumstance}.")


def _given(context: Context, names: Collection[str]) -> dict[str, str]:
    """The flags of those parameters that the user typed, by their names."""
    return {
        one.name: "/".join((*one.opts, *one.secondary_opts))
        for one in context.command.params
        if one.name
        and one.name in names
        and (source := context.get_parameter_source(one.name))
        and source.name == "COMMANDLINE"
    }
