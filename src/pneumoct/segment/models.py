"""The networks that ship with the package."""

from functools import cache
from pathlib import Path

from pneumoct.models.cards import (
    MASK_CARDS,
    AirwaysCard,
    Card,
    ChestCard,
    FissuresCard,
    NetworkCard,
    PoseCard,
)
from pneumoct.models.folder import NETWORK, QUANTISED, ModelFolder
from pneumoct.models.runtime import Network, prefers_integers

SHIPPED = Path(__file__).parent / "weights"
SHIPPED_CARDS: tuple[type[NetworkCard], ...] = (
    *MASK_CARDS,
    FissuresCard,
    ChestCard,
    PoseCard,
    AirwaysCard,
)


@cache
def shipped_model(kind: str) -> ModelFolder[NetworkCard]:
    return ModelFolder.open(SHIPPED / kind, *SHIPPED_CARDS)


def file_to_run(folder: ModelFolder[Card]) -> str:
    return QUANTISED if QUANTISED in folder.card.files and prefers_integers() else NETWORK


def digest_of_run(folder: ModelFolder[Card]) -> str:
    return folder.card.files[file_to_run(folder)]


@cache
def shipped_digests() -> tuple[str, ...]:
    kinds = (card.kind_name() for card in SHIPPED_CARDS)
    return tuple(digest_of_run(shipped_model(kind)) for kind in kinds)


@cache
def shipped_network(kind: str) -> Network:
    """These are small, and quicker with a core for each input than with all cores on one."""
    return Network(shipped_model(kind).network_bytes(), threads=1)
