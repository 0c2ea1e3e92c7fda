"""The reference's tables of options, columns, keys, notes and limits, taken from the code."""

import inspect
import re
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any, get_args, get_type_hints

from typer.core import TyperOption
from typer.main import get_command

from pneumoct import ChangeDocument, limits
from pneumoct.analysis.document import schema
from pneumoct.batch.follow_up import CHANGE_COLUMNS
from pneumoct.cli.main import app
from pneumoct.io import cohort_columns
from pneumoct.measure.foci import FOCUS_COLUMNS
from pneumoct.notes import Code, Note
from pneumoct.radiomics import parameters
from pneumoct.radiomics.names import FEATURES
from pneumoct.radiomics.preparation import MAXIMUM_BOX_VOXELS
from pneumoct.radiomics.region import MAXIMUM_LEVELS
from pneumoct.radiomics.scans.regions import MAXIMUM_LABELS

_SHOWN_PATHS = 5


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        texts = (" ".join(str(cell).split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(texts)} |"

    head = list(headings)
    return "\n".join((line(head), "|---" * len(head) + "|", *map(line, rows)))


def quoted(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def commands(group: Any = None, prefix: str = "") -> dict[str, Any]:
    """Each command by the words that call it, such as "train lobes"."""
    found = {}
    for name, command in (group or get_command(app)).commands.items():
        is_group = hasattr(command, "commands")
        found |= commands(command, f"{name} ") if is_group else {prefix + name: command}
    return found


def options() -> Iterator[str]:
    for name, command in commands().items():
        hints = get_type_hints(inspect.unwrap(command.callback))
        rows = ((_usage(one, hints[one.name]), _default(one), one.help) for one in command.params)
        yield f"### {name}"
        yield inspect.cleandoc(command.help)
        yield table(("Argument or option", "Default", "Meaning"), rows)


def _usage(parameter: Any, hint: Any) -> str:
    if not isinstance(parameter, TyperOption):
        return f"`{parameter.metavar or parameter.name.upper()}`"
    choices = [
        str(choice.value)
        for kind in (hint, *get_args(hint))
        if inspect.isclass(kind) and issubclass(kind, Enum)
        for choice in kind
    ]
    first, *others = (*parameter.opts, *parameter.secondary_opts)
    return quoted((f"{first} {parameter.metavar or '|'.join(choices)}".strip(), *others))


def _default(parameter: Any) -> object:
    default = parameter.default
    if parameter.required:
        return "required"
    if isinstance(default, bool):
        return "on" if default else ""
    if isinstance(default, tuple):
        return " ".join(f"{number:g}" for number in default)
    return "" if default is None else default


def cohort_table() -> Iterator[str]:
    def listed(columns: Iterable[cohort_columns.Column]) -> str:
        return table(
            ("Column", "Unit", "Meaning"), ((f"`{name}`", *rest) for name, *rest in columns)
        )

    figures = cohort_columns.REGIONAL_FIGURES
    yield listed(column for column in cohort_columns.CASE_COLUMNS if column not in figures)
    for regions in dict.fromkeys(figures.values()):
        prefixes = [cohort_columns.column_name(region, "") for region in regions]
        whole = "Of both lungs, and of" if "" in prefixes else "Of"
        yield f"{whole} the regions with the prefixes {quoted(filter(None, prefixes))}:"
        yield listed(column for column in figures if figures[column] == regions)


def changes_table() -> Iterator[str]:
    yield quoted(CHANGE_COLUMNS) + "."


def foci_table() -> Iterator[str]:
    yield table(
        ("Column", "Meaning"), ((f"`{name}`", text) for name, text in FOCUS_COLUMNS.items())
    )


def result_keys() -> Iterator[str]:
    return _keys(schema())


def change_keys() -> Iterator[str]:
    """The two results within it are left out."""
    whole = ChangeDocument.model_json_schema(mode="serialization")
    return _keys(whole, without="ResultDocument")


def _keys(whole: dict[str, Any], without: str = "") -> Iterator[str]:
    """Each kind of object in a JSON Schema once, under the first paths that lead to one."""
    kinds = {name: kind for name, kind in whole["$defs"].items() if "properties" in kind}
    paths: dict[str, list[str]] = {}

    def find(kind: dict[str, Any], prefix: str) -> None:
        for key, value in kind["properties"].items():
            for name in re.findall(r"#/\$defs/(\w+)", str(value)):
                if name in kinds and name != without:
                    paths.setdefault(name, []).append(prefix + key)
                    if len(paths[name]) == 1:
                        find(kinds[name], f"{prefix}{key}.")

    find(whole, "")
    yield from _object("At the top", whole)
    for name, found in paths.items():
        others = " and others" if len(found) > _SHOWN_PATHS else ""
        yield from _object(quoted(found[:_SHOWN_PATHS]) + others, kinds[name])


def _object(title: str, kind: dict[str, Any]) -> Iterator[str]:
    about, _, attributes = kind.get("description", "").partition(">>>")[0].partition("Attributes:")
    meanings = {key: value.get("description", "") for key, value in kind["properties"].items()}
    meanings |= dict(entry.split(": ", 1) for entry in re.split(r"\n {4}(?! )", attributes)[1:])
    plain = [key for key, meaning in meanings.items() if not meaning]
    lines = [quoted(plain), *(f"`{key}`: {text}" for key, text in meanings.items() if text)]
    yield " ".join((f"**{title}.**", *about.split()))
    yield "\n".join(f"- {' '.join(line.split())}" for line in lines if line)


def notes() -> Iterator[str]:
    """The groups are the comments in `Code`, and the meanings are the strings under its members."""
    for group in inspect.getsource(Code).split("\n    # ")[1:]:
        meanings = re.findall(r'= "(\w+)"\n +"""(.*?)"""', group, re.S)
        rows = ((f"`{code}`", Note(Code(code), "").level, when) for code, when in meanings)
        yield f"### {group.splitlines()[0]}"
        yield table(("Code", "Level", "When"), rows)


def parameter_files() -> Iterator[str]:
    def keys(options: Any) -> list[str]:
        return [field.alias or name for name, field in options.model_fields.items()]

    of_images = keys(parameters.ImageOptions)
    others = [key for key in keys(parameters.ExtractionOptions) if key not in of_images]
    rows = {
        "`imageType`": parameters.IMAGE_TYPES,
        "`featureClass`": FEATURES,
        "`setting`, also for one image type": of_images,
        "`setting`, for all": others,
    }
    yield table(("Section", "Supported"), ((name, quoted(found)) for name, found in rows.items()))


def input_limits() -> Iterator[str]:
    smallest_mm, largest_mm = limits.VOXEL_SIZE_RANGE_MM
    rows = {
        "A scan's voxels": limits.MAXIMUM_VOXELS,
        "Its slices": limits.MAXIMUM_SLICES,
        "Pixels a side, of a slice or a picture": limits.MAXIMUM_PIXELS_PER_SIDE,
        "A voxel's size, mm": f"{smallest_mm:g} to {largest_mm:g}",
        "A scan's extent, mm": int(limits.MAXIMUM_EXTENT_MM),
        "Files or frames in one input": limits.MAXIMUM_FILES,
        "The depth of its folders": limits.MAXIMUM_FOLDER_DEPTH,
        "A zip's content, GB": limits.MAXIMUM_ARCHIVE_BYTES // 2**30,
        "A large zip's content, in times its size": limits.MAXIMUM_ARCHIVE_RATIO,
        "A deflated DICOM file's content, GB": limits.MAXIMUM_INFLATED_BYTES // 2**30,
        "Layers of overlapping segments in a mask": limits.MAXIMUM_MASK_LAYERS,
        "Their voxels": limits.MAXIMUM_MASK_VOXELS,
        "Pictures of one case": limits.MAXIMUM_PICTURES,
        "A table's size, MB": limits.MAXIMUM_TABLE_BYTES // 2**20,
        "Its rows": limits.MAXIMUM_TABLE_ROWS,
        "Its columns": limits.MAXIMUM_TABLE_COLUMNS,
        "Radiomics: grey levels": MAXIMUM_LEVELS,
        "Radiomics: labels": MAXIMUM_LABELS,
        "Radiomics: voxels in the box around the mask": MAXIMUM_BOX_VOXELS,
        "A parameter file's `distances`": parameters.MAXIMUM_DISTANCE,
        "Its wavelet `level`": parameters.MAXIMUM_WAVELET_LEVEL,
    }
    shown = {
        what: f"{limit:,}" if isinstance(limit, int) else limit for what, limit in rows.items()
    }
    yield table(("What", "Limit"), shown.items())
