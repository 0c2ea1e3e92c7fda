"""A model on disk: ONNX networks and a JSON card. Loading one runs no code from it."""

from __future__ import annotations

import codecs
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, TypeVar, overload

from pydantic import ValidationError

from pneumoct.errors import ModelError, OutputError
from pneumoct.io.output import OutputFolder
from pneumoct.io.stored_json import first_problem, refuse_later_format
from pneumoct.models.cards import LATEST_FORMAT_VERSION, Card
from pneumoct.models.document import Document

CARD = "card.json"
NETWORK = "model.onnx"
# The same network in 8 bits, which a segmentation model may have as well.
QUANTISED = "model-int8.onnx"

CardType = TypeVar("CardType", bound=Card, covariant=True)
Wanted = TypeVar("Wanted", bound=Card)


class _Heading(Document):
    """What must be read before the rest of a card can be."""

    format: Literal["pneumoct-model"]
    format_version: int
    kind: str


@dataclass(frozen=True)
class ModelFolder(Generic[CardType]):
    path: Path
    card: CardType

    @overload
    @staticmethod
    def open(path: Path, /) -> ModelFolder[Card]: ...

    @overload
    @staticmethod
    def open(path: Path, /, *kinds: type[Wanted]) -> ModelFolder[Wanted]: ...

    @staticmethod
    def open(path: Path, /, *kinds: type[Card]) -> ModelFolder[Card]:
        """A model of one of `kinds`. Without any, only what all cards share is read."""
        try:
            content = (path / CARD).read_bytes().removeprefix(codecs.BOM_UTF8)
            heading = _Heading.model_validate_json(content)
        except (OSError, ValidationError) as error:
            raise ModelError(f"{path} is not a model folder: it has no readable {CARD}.") from error
        refuse_later_format(path, heading.format_version, LATEST_FORMAT_VERSION, ModelError)
        by_name = {kind.kind_name(): kind for kind in kinds}
        if kinds and heading.kind not in by_name:
            raise ModelError(
                f"{path} is a {heading.kind} model, not a {' or '.join(by_name)} model."
            )
        try:
            card = by_name.get(heading.kind, Card).model_validate_json(content)
        except ValidationError as error:
            raise ModelError(f"{path / CARD} is damaged ({first_problem(error)}).") from error
        if NETWORK not in card.files:
            raise ModelError(f"{path / CARD} is damaged (it names no {NETWORK}).")
        return ModelFolder(path, card)

    @property
    def sha256(self) -> str:
        return self.card.files[NETWORK]

    def network_bytes(self, name: str = NETWORK) -> bytes:
        try:
            data = (self.path / name).read_bytes()
        except OSError as error:
            raise ModelError(f"{self.path / name} cannot be read: {error.strerror}.") from error
        if hashlib.sha256(data).hexdigest() != self.card.files[name]:
            raise ModelError(f"{self.path / name} is not the network that its card describes.")
        return data


def destination(path: Path, extras: Iterable[str] = (), *, overwrite: bool) -> OutputFolder:
    """Where a model may be saved. One that took hours to train is never replaced unasked."""
    folder = OutputFolder(path, CARD, (NETWORK, *extras), overwrite)
    if folder.check() and not overwrite:
        raise OutputError(f"{path} already holds a model. Give another folder, or set `overwrite`.")
    return folder


def save(
    path: Path,
    card: Card,
    onnx: bytes,
    extras: Mapping[str, str | bytes],
    *,
    overwrite: bool,
) -> None:
    destination(path, extras, overwrite=overwrite).publish_texts(
        card.model_dump(mode="json", by_alias=True), {NETWORK: onnx, **extras}
    )
