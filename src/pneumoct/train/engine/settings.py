"""The settings that all networks share. This module needs no PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import Field

from pneumoct.errors import PneumoctError
from pneumoct.models.document import WorkflowSettings
from pneumoct.train.choices import Device


class NetworkSettings(WorkflowSettings):
    seed: int = Field(default=0, ge=0)
    device: Device = Device.AUTO


class BackboneSettings(NetworkSettings):
    """ImageNet weights come from the hub, or from NAME.safetensors in `backbone_folder`."""

    pretrained: bool = True
    backbone_folder: Path | None = None

    def model_post_init(self, context: object, /) -> None:
        if not self.pretrained:
            self.refuse_given("backbone_folder", because="the weights start at random")


@contextmanager
def needing_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise PneumoctError(
            f"This needs the train extra ({error.name} is missing). In the checkout, run: "
            'pip install ".[train]"'
        ) from error
