"""Which of several stacks is measured, and why."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from pneumoct.errors import InputError
from pneumoct.io.dicom import protocol
from pneumoct.io.dicom.headers import Frame
from pneumoct.io.dicom.stacks import Stack, grouped

# A field this long and wide can hold an adult's lungs.
_WHOLE_LUNGS_MM = 240.0
_LISTED = 20


@dataclass(frozen=True)
class Choice:
    """The stack to measure, and a verdict on every stack by its key."""

    stack: Stack
    verdicts: dict[str, str]


def choose(
    stacks: list[Stack], wanted: str | int | Frame | list[Stack] | None, name: str
) -> Choice:
    """`wanted` is a stack's key, UID or description, one of its images, or those of a mask."""
    asked = "the one asked for"
    if isinstance(wanted, Frame):
        pool = _holding(stacks, wanted)
    elif isinstance(wanted, list):
        pool, asked = wanted, "the one that the mask was drawn on"
    else:
        pool = stacks if wanted is None else _matching(stacks, str(wanted).strip(), name)
    usable = [stack for stack in pool if not stack.problem]
    if not usable:
        reasons = [f"{stack.summary}: {stack.problem}" for stack in pool]
        raise InputError(f"{name} holds no CT series that can be measured:{listed(reasons)}")
    if len(studies := grouped(usable, lambda stack: (stack.patient, stack.study))) > 1:
        found = [
            f"patient {patient}, study {study}: {'; '.join(s.summary for s in its[:_LISTED])}"
            for (patient, study), its in studies.items()
        ]
        raise InputError(
            f"{name} holds several patients or studies:{listed(found)}\n"
            "Pick one with `series`, or measure them all with `pneumoct batch`."
        )
    merits = _merits(usable)
    best = max(usable, key=lambda s: (*merits[s].values(), -round(_thickness_mm(s), 2)))
    verdicts = {}
    for stack in stacks:
        if stack is best:
            met = [merit for merit, has in merits[best].items() if has]
            lone = asked if wanted is not None else "the only usable series"
            verdicts[stack.key] = f"best by the rule: {', '.join(met)}" if usable[1:] else lone
        elif stack in merits:
            lacks = (f"not {m}" for m, has in merits[best].items() if has and not merits[stack][m])
            verdicts[stack.key] = next(lacks, "as good, but thicker or later")
        else:
            verdicts[stack.key] = stack.problem or f"not {asked}"
    return Choice(best, verdicts)


def named_by(stacks: Iterable[Stack], uids: Set[str]) -> list[Stack]:
    """By their images' UIDs, which tell the phases of a series apart, or else by their series'."""
    named = {s: any(frame.instance_uid in uids for frame in s.frames) for s in stacks}
    return [s for s in named if named[s]] or [s for s in named if s.first.series_uid in uids]


def _merits(stacks: list[Stack]) -> dict[Stack, dict[str, bool]]:
    """What each stack has in its favour, most important first."""
    chests = [s for s in stacks if any(frame.maybe_chest for frame in s.frames)]
    rivals = [stack for stack in chests if stack.plane == "axial"] or stacks
    # A child's lungs are smaller, so the largest field on offer always counts as whole.
    length_mm = min(_WHOLE_LUNGS_MM, 0.9 * max(stack.length_mm for stack in rivals))
    width_mm = min(_WHOLE_LUNGS_MM, 0.9 * max(map(_width_mm, rivals)))
    originals = [stack for stack in rivals if not _is_derived(stack)]
    # Workstations drop the agent from the headers of what they derive.
    all_enhanced = bool(originals) and all(stack.acquisition.contrast for stack in originals)
    return {
        stack: {
            "of the chest": stack in chests,
            "axial": stack.plane == "axial",
            "covering whole lungs": stack.length_mm >= length_mm and _width_mm(stack) >= width_mm,
            "a single phase": not stack.first.is_average,
            "in inspiration": not protocol.is_expiration(stack.acquisition.description),
            "a conventional image": not stack.first.monoenergetic,
            "unenhanced": not (stack.acquisition.contrast or (all_enhanced and _is_derived(stack))),
            f"{protocol.THIN_SLICE_MM:g} mm or thinner": round(_thickness_mm(stack), 2)
            <= protocol.THIN_SLICE_MM,
            "an original reconstruction": not _is_derived(stack),
            "with a smooth kernel": not protocol.is_sharp(stack.acquisition.kernel),
        }
        for stack in stacks
    }


def _is_derived(stack: Stack) -> bool:
    return "DERIVED" in stack.first.image_type


def _holding(stacks: list[Stack], image: Frame) -> list[Stack]:
    """An image that was dropped as a copy stands for its whole series."""

    def series_of(frame: Frame) -> tuple[object, ...]:
        return frame.patient, frame.series_uid, frame.acquisition.series_number

    holding = [stack for stack in stacks if image in stack.frames]
    return holding or [s for s in stacks if series_of(image) in map(series_of, s.frames)] or stacks


def _matching(stacks: list[Stack], wanted: str, name: str) -> list[Stack]:
    matches = [stack for stack in stacks if stack.key == wanted] or [
        stack
        for stack in stacks
        if wanted
        in (stack.key.split(".")[0], stack.first.series_uid, stack.acquisition.description)
    ]
    if not wanted or not matches:
        raise InputError(
            f"{name} has no series {wanted}. It has:{listed([s.summary for s in stacks])}"
        )
    return matches


def _thickness_mm(stack: Stack) -> float:
    return max(stack.acquisition.slice_thickness_mm or 0, stack.step_mm or 0)


def _width_mm(stack: Stack) -> float:
    return stack.first.size[1] * (stack.first.spacing_mm or (0, 0))[1]


def listed(lines: list[str]) -> str:
    more = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
    return "".join(f"\n  {line}" for line in lines[:_LISTED] + more)
