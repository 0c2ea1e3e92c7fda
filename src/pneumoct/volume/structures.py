"""The table of structures: each mask's labels, names, colours and DICOM codes.

Result folders, pictures, the SEG and the readers of users' masks all follow this table, so a new
structure needs an entry here and the code that finds it.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pneumoct.volume.anatomy import VESSEL, Airway, Lesion, Lobe, Pleura, Side


class Term(NamedTuple):
    """A coded concept of DICOM."""

    value: str
    scheme: str
    meaning: str


class Window(NamedTuple):
    level_hu: float
    width_hu: float


WINDOWS = {"Lung": Window(-600, 1500), "Soft tissue": Window(40, 400)}

LUNG = Term("39607008", "SCT", "Lung")
ANATOMY = Term("91723000", "SCT", "Anatomical Structure")
ABNORMALITY = Term("49755003", "SCT", "Morphologically Abnormal Structure")
_UPPER_LOBE = Term("45653009", "SCT", "Upper lobe of lung")
_MIDDLE_LOBE = Term("72481006", "SCT", "Middle lobe of right lung")
_LOWER_LOBE = Term("90572001", "SCT", "Lower lobe of lung")


@dataclass(frozen=True)
class Part:
    """One label of a structure.

    `side` is set where the term does not say it. A part with a `key_window` gets a key image of
    its own.
    """

    label: int
    title: str
    colour: tuple[int, int, int]
    term: Term
    side: Side | None = None
    key_window: str | None = None


@dataclass(frozen=True)
class Structure:
    """One mask of a result.

    `name` is its keyword and its key in `masks`; `noun` goes before "mask" in messages. `drawn` is
    None for a structure that pictures and the SEG leave out. A result has an `optional` one only
    if the user asked for it, or gave its mask.
    """

    name: str
    noun: str
    title: str
    parts: tuple[Part, ...]
    drawn: Literal["outline", "fill"] | None
    category: Term
    region: Term = LUNG
    optional: bool = False

    @property
    def file_name(self) -> str:
        return f"{self.name}.nii.gz"

    @property
    def names(self) -> dict[int, str]:
        return {int(part.label): part.title for part in self.parts}

    def segment_label(self, part: Part) -> str:
        """What the SEG calls one of the parts."""
        return part.title if self.category is ANATOMY else part.term.meaning


def _lung(side: Side, colour: tuple[int, int, int]) -> Part:
    title = f"{side.key.capitalize()} lung"
    return Part(side, title, colour, LUNG, side)


def _lobe(lobe: Lobe, colour: tuple[int, int, int], term: Term) -> Part:
    stated_side = None if term is _MIDDLE_LOBE else lobe.side
    return Part(lobe, f"{lobe.title_text} lobe", colour, term, stated_side)


# Cool colours for anatomy and warm ones for opacities, apart for colour-blind readers too.
LUNGS = Structure(
    name="lungs",
    noun="lung",
    title="Lungs",
    parts=(_lung(Side.RIGHT, (60, 205, 150)), _lung(Side.LEFT, (86, 180, 233))),
    drawn=None,
    category=ANATOMY,
)
LOBES = Structure(
    name="lobes",
    noun="lobe",
    title="Lobes",
    parts=(
        _lobe(Lobe.LEFT_UPPER, (86, 180, 233), _UPPER_LOBE),
        _lobe(Lobe.LEFT_LOWER, (190, 150, 255), _LOWER_LOBE),
        _lobe(Lobe.RIGHT_UPPER, (60, 205, 150), _UPPER_LOBE),
        _lobe(Lobe.RIGHT_MIDDLE, (255, 125, 190), _MIDDLE_LOBE),
        _lobe(Lobe.RIGHT_LOWER, (100, 125, 255), _LOWER_LOBE),
    ),
    drawn="outline",
    category=ANATOMY,
)
LESIONS = Structure(
    name="lesions",
    noun="lesion",
    title="Opacities",
    parts=(
        Part(
            Lesion.GROUND_GLASS,
            "Ground glass",
            (255, 205, 40),
            Term("112120", "DCM", "Ground glass opacity"),
        ),
        Part(
            Lesion.CONSOLIDATION,
            "Consolidation",
            (255, 75, 50),
            Term("95436008", "SCT", "Lung consolidation"),
        ),
    ),
    drawn="fill",
    category=ABNORMALITY,
)
PLEURA = Structure(
    name="pleura",
    noun="pleura",
    title="Pleura",
    parts=(
        Part(
            Pleura.EFFUSION,
            "Pleural effusion",
            (0, 140, 255),
            Term("60046008", "SCT", "Pleural effusion"),
            key_window="Soft tissue",
        ),
        Part(
            Pleura.PNEUMOTHORAX,
            "Pneumothorax",
            (235, 70, 235),
            Term("36118008", "SCT", "Pneumothorax"),
            key_window="Lung",
        ),
    ),
    drawn="fill",
    category=ABNORMALITY,
    region=Term("3120008", "SCT", "Pleura"),
)
AIRWAYS = Structure(
    name="airways",
    noun="airway",
    title="Airways",
    parts=(
        Part(
            Airway.CENTRAL,
            "Trachea and main bronchi",
            (0, 185, 200),
            Term("110726009", "SCT", "Trachea and bronchus"),
        ),
        Part(
            Airway.PERIPHERAL, "Other bronchi", (110, 225, 240), Term("955009", "SCT", "Bronchus")
        ),
    ),
    drawn="fill",
    category=ANATOMY,
    region=Term("89187006", "SCT", "Airway structure"),
    optional=True,
)
VESSELS = Structure(
    name="vessels",
    noun="vessel",
    title="Vessels",
    parts=(Part(VESSEL, "Lung vessels", (125, 60, 215), Term("59820001", "SCT", "Blood Vessel")),),
    drawn="fill",
    category=ANATOMY,
    optional=True,
)

# The SEG numbers its segments in this order, so a new structure goes last.
STRUCTURES = {
    structure.name: structure for structure in (LUNGS, LOBES, LESIONS, PLEURA, AIRWAYS, VESSELS)
}
# The names of those that every result has, and of the others.
REQUIRED = tuple(name for name, structure in STRUCTURES.items() if not structure.optional)
OPTIONAL = tuple(name for name, structure in STRUCTURES.items() if structure.optional)
# Of the required structures only: a scan's own are in `Segmentation.drawn`.
DRAWN = tuple(STRUCTURES[name] for name in REQUIRED if STRUCTURES[name].drawn)
