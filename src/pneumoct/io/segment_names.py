"""What a segment is, by its name and by the type or code that its file gives it.

A name stands for one of our structures only if every word of it is known. So a word that is
missing here can make a segment unknown, and never makes it count.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from pneumoct.volume.anatomy import VESSEL, Airway, Lesion, Lobe, Pleura, Side
from pneumoct.volume.structures import AIRWAYS, LESIONS, LOBES, LUNGS, PLEURA, VESSELS, Structure


class Meaning(NamedTuple):
    """`part` is our label, or None where a name does not tell the side, lobe or kind."""

    structure: Structure | None
    part: int | None = None


# Known to be no lung, lesion or pleura, as the heart or a planning volume is.
OTHER = Meaning(None)

# Several words that say one thing.
_PHRASES = {
    r"ground ?glass|crazy paving": "ggo",
    r"\b(non|sub|part|partly|semi) ?(solid|calcified)|\b(non )?small cell": "solid",
    r"pleural? fluid": "effusion",
    r"pleural? air": "pneumothorax",
    r"\b(i|internal) ?gtv": "itv",
    r"\bgtv ?nd?\b": "node",
    r"gross tumou?r volume": "gtv",
    r"(planning|clinical|internal) target": "ptv",
    r"\bgtv.* [mc]m\b": "margin",
    r"\b([lr])([uml])l\b": r"\1 \2 lobe",
    r"\b([lr]) l lobe": r"\1 lower lobe",
}
# Each word is of the first class that matches all of it.
_WORD_CLASSES = {
    "right": "right|rt?|rechts",
    "left": "left|lt?|links",
    "upper": "upper|superior|u",
    "middle": "middle|mid|m",
    "lower": "lower|inferior",
    "lung": "lungs?|lungen?|pulmonary",
    "lobe": "lobes?",
    "ground glass": "gg[on]s?",
    "consolidation": "consolidat(ions?|ed)|cons?",
    "lesion": "lesions?|opacit(y|ies)|opacification|infect(ions?|ed)|infiltrat(es?|ions?)|covid"
    "|pneumoni(a|tis)|atelectas[ie]s|fibrosis|nodules?|tumou?rs?|neoplasms?|mass(es)?|gtv[pt]?"
    "|cancer|(adeno)?carcinoma|metastas[ie]s|n?sclc",
    "effusion": "effusions?|(hydro|ha?emo)thorax",
    "pneumothorax": "pneumothora(x|ces)|ptx",
    "filler": r"\d+|of|the|in|and|both|bilateral|whole|total|all|mask|label|roi|seg(ment(ation)?)?"
    "|volume|vol|parenchyma|tissue|structure",
    "detail": "solid|mixed|pure|primary|secondary|malignant|benign|main|index|target|pleural?"
    "|chest|thorax|pattern|areas?|regions?|mm|cm|[a-d]|p|t",
    "healthy": "normal|healthy",
    # What radiotherapy derives from other structures.
    "derived": "[cip]tv[a-z]?|prv|margin|minus|isodose|c?gy",
    # A lesion of one of these is none of the lungs.
    "other organ": "liver|hepatic|kidneys?|renal|adrenal|brain|bones?|breasts?|pancrea(s|tic)|colon"
    "|spleen|stomach|thyroid|prostate|pericard(ium|ial)?|lymph|nodes?|nodal|ln",
    # These say what a segment is only where no word of a lesion stands beside them.
    "other": "background|body|external|outline|patient|skin|table|couch[a-z]*|bolus|rings?|shell"
    "|dose|avoidance|control|marker|iso(cent(er|re))?|support|fixation|organ|ipsi(lateral)?"
    "|contra(lateral)?|heart|atri(um|al)|ventricle|aorta|arter(y|ies)|veins?|vena|vessels?|trunk"
    "|airways?|trachea|carina|bronch(us|i|ia)|o?esophagus|mediastinum|diaphragm|chestwall|ribs?"
    "|spine|spinal(cord|canal)?|cord|plexus|plex|vertebrae?|sacrum|sternum|cartilages|skull|hip"
    "|humerus|scapula|clavic(le|ula)|femur|gluteus|autochthon|iliopsoas|muscles?|fat|face|bowel"
    "|duodenum|(gall)?bladder|frontal|parietal|temporal|occipital|emphysema|bullae?",
}
_KINDS = {
    "ground glass": Meaning(LESIONS, Lesion.GROUND_GLASS),
    "consolidation": Meaning(LESIONS, Lesion.CONSOLIDATION),
    "effusion": Meaning(PLEURA, Pleura.EFFUSION),
    "pneumothorax": Meaning(PLEURA, Pleura.PNEUMOTHORAX),
}
_AIRWAY_WORD = re.compile("airways?|trachea|carina|(tracheo)?bronch(us|i|ia|ial)")
_VESSEL_WORD = re.compile("vessels?|arter(y|ies|ial)|veins?|venous|vascula(r|ture)")
# What may stand beside those, with words of side and level. A "wall" or an "aortic" may not.
_TREE_DETAILS = {"tree", "lumen", "blood", "main", "other", "intrapulmonary", "segmental"}
_TREE_CLASSES = {"filler", "right", "left", "upper", "middle", "lower", "lung", "lobe"}
# "GTV+5" is the tumour with a margin, and "Lungs-GTV" the lungs without it (AAPM TG-263).
_MARGIN = re.compile(r"(?<=[a-z]) ?\+ ?\d|\+ ?[\d.,]+ ?[mc]m", re.IGNORECASE)
_MINUS = re.compile(r"(?<=[^\W_]) ?- ?(?=i?gtv)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"((segment|label|region|roi)[ _-]*)?\d*", re.IGNORECASE)


def meaning_of(name: str, types: Iterable[str] = ()) -> Meaning | None:
    """None for a segment that is unknown. `types` are its coded types, the most exact first."""
    by_name, by_type = _of_text(name), next(filter(None, map(_of_text, types)), None)
    if not (by_name and by_type):
        return by_name or by_type
    if by_name.structure is LESIONS and by_type is OTHER:
        # "Tumour", typed as a planning volume or coded as of the liver: one of the two is wrong.
        return None
    same = by_name.structure is by_type.structure
    return by_type if same and by_name.part is None else by_name


def tree_meaning_of(name: str, types: Iterable[str] = ()) -> Meaning | None:
    """The airways or the vessels, if a segment is one of them. To `meaning_of` they are `OTHER`,
    since they have no say in which other structure a file holds."""
    for text in [name] if meaning_of(name) else [name, *types]:
        words = {word for word in _words(text) if _class_of(word) not in _TREE_CLASSES}
        if not (nouns := words - _TREE_DETAILS):
            continue
        if all(map(_VESSEL_WORD.fullmatch, nouns)):
            return Meaning(VESSELS, VESSEL)
        if all(map(_AIRWAY_WORD.fullmatch, nouns)):
            is_central = "main" in words or nouns <= {"trachea", "carina"}
            part = Airway.PERIPHERAL if words & {"other", "segmental"} else None
            return Meaning(AIRWAYS, Airway.CENTRAL if is_central else part)
    return None


def is_placeholder(name: str) -> bool:
    """Whether a program made the name up, as 3D Slicer does "Segment_1"."""
    return bool(_PLACEHOLDER.fullmatch(name))


@lru_cache(maxsize=1024)
def _of_text(text: str) -> Meaning | None:
    classes = {_class_of(word) for word in _words(text)} - {"filler"}
    kinds = {_KINDS[name] for name in classes & _KINDS.keys()}
    if "derived" in classes:
        return OTHER
    if kinds or "lesion" in classes:
        return _abnormality(classes, kinds)
    if classes & {"other", "other organ"} or classes == {"healthy"}:
        return OTHER
    return _anatomy(classes - {"healthy"})


def _abnormality(classes: set[str], kinds: set[Meaning]) -> Meaning | None:
    if classes & {"unknown", "other", "healthy"}:
        return None
    if "other organ" in classes:
        # "Breast cancer in the lung" names two organs.
        return None if classes & {"lung", "lobe"} else OTHER
    structures = {kind.structure for kind in kinds} | ({LESIONS} if "lesion" in classes else set())
    if len(structures) > 1:
        return None
    return kinds.pop() if len(kinds) == 1 else Meaning(structures.pop())


def _anatomy(classes: set[str]) -> Meaning | None:
    sides, levels = classes & {"right", "left"}, classes & {"upper", "middle", "lower"}
    if classes - sides - levels - {"lung", "lobe"}:
        return None
    if not levels:
        side = Side[sides.pop().upper()] if len(sides) == 1 else None
        return Meaning(LUNGS, side) if "lung" in classes else None
    if levels == {"middle"} and "lobe" in classes:
        sides = sides or {"right"}
    lobe = Lobe.__members__.get("_".join([*sides, *levels]).upper())
    return Meaning(LOBES, lobe) if lobe else None


def _words(text: str) -> list[str]:
    # No name is this long, and patterns are slow on long text.
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text[:120]))
    text = _MINUS.sub(" minus ", _MARGIN.sub(" margin ", text))
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    words = " ".join(re.findall(r"[^\W\d_]+|\d+", parted.lower()))
    for phrase, word in _PHRASES.items():
        words = re.sub(phrase, word, words)
    return words.split()


def _class_of(word: str) -> str:
    matching = (name for name, words in _WORD_CLASSES.items() if re.fullmatch(words, word))
    return next(matching, "unknown")
