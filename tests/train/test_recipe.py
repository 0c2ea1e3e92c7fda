"""The recipe of the shipped networks, from public data to model folders, at a trial's length."""

import subprocess
import sys
from pathlib import Path

import pytest

from pneumoct.models.folder import ModelFolder
from pneumoct.segment.models import SHIPPED_CARDS

pytest.importorskip("torch")

RECIPE = Path(__file__).parents[2] / "recipes/networks.py"


def test_recipe_runs_from_the_data_to_five_networks(data, tmp_path):
    command = (sys.executable, RECIPE, data, tmp_path, "--trial", "--hold-out", "0")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for kind in ("segmentation", "chest", "pose", "lobes", "fissures"):
        card = ModelFolder.open(tmp_path / "networks" / kind, *SHIPPED_CARDS).card
        assert (card.kind, card.settings.hold_out) == (kind, 0)
        assert not card.seen.among(["coronacases_001"])
        assert kind == "fissures" or any(
            f"{kind} 2/2" in line and "held-out" in line for line in done.stderr.splitlines()
        )
