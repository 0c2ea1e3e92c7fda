"""The networks that ship with the package."""

from functools import cache
from pathlib import Path

from pneumoct.io.model_folder import ModelFolder
from pneumoct.segment.runtime import Network

SHIPPED = Path(__file__).parent / "weights"


def shipped_model(kind: str) -> ModelFolder:
    return ModelFolder.open(SHIPPED / kind, kind=kind)


@cache
def shipped_digests() -> tuple[str, ...]:
    return tuple(shipped_model(kind).sha256 for kind in ("segmentation", "lobes"))


@cache
def shipped_network(kind: str) -> Network:
    return Network(shipped_model(kind).network_bytes())
