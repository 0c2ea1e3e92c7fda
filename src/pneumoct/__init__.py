"""Lungs, lobes, opacities, severity score, aeration and radiomics from a chest CT."""

# The imports for type checkers are also the list of exports, which the linter cannot follow.
# ruff: noqa: F401

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pneumoct.errors import InputError, PneumoctError
from pneumoct.version import __version__

# To export a name, import it here. It is loaded on first use, so that `pneumoct --help` does not
# wait for NumPy.
if TYPE_CHECKING:
    from pneumoct.analysis import Analysis, Result, analyze
    from pneumoct.analysis.pictures import PictureFigures
    from pneumoct.batch.run import list_cases, run_batch
    from pneumoct.batch.settings import CaseSettings
    from pneumoct.batch.summary import BatchResult
    from pneumoct.demo.workflow import run_demo
    from pneumoct.followup import Change, ChangeDocument, measure_change, read_change
    from pneumoct.io.inspection import inspect_scan
    from pneumoct.io.masks import read_mask_layers
    from pneumoct.io.reading import read_ct, read_mask
    from pneumoct.node.run import run_node
    from pneumoct.node.settings import NodeSettings
    from pneumoct.radiomics.featureextractor import RadiomicsFeatureExtractor
    from pneumoct.results.change_folder import compare_scans, write_change
    from pneumoct.results.feature_file import write_features
    from pneumoct.results.result_folder import write_result
    from pneumoct.results.scan_workflow import analyze_scan
    from pneumoct.results.slice_folder import measure_slices
    from pneumoct.results.stored import StoredResult, read_result
    from pneumoct.review.server import ReviewServer, review_results
    from pneumoct.review.training_set import export_approved
    from pneumoct.studies.comparison import compare_models
    from pneumoct.studies.evaluation import EvaluationSettings, evaluate_model
    from pneumoct.studies.image_training import train_mip_capsule, train_slice_ensemble
    from pneumoct.studies.learners.settings import RadiomicsSettings
    from pneumoct.studies.prediction import predict
    from pneumoct.studies.training import train_radiomics
    from pneumoct.train.masks.workflow import (
        LobeSettings,
        SegmentationSettings,
        train_lobes,
        train_segmentation,
    )
    from pneumoct.train.settings import CapsuleSettings, EnsembleSettings
    from pneumoct.volume.geometry import Geometry
    from pneumoct.volume.images import CTVolume, LabelMap
    from pneumoct.volume.regrid import resample

_HOMES = {
    imported.name: statement.module
    for block in ast.parse(Path(__file__).read_bytes()).body
    if isinstance(block, ast.If)
    for statement in block.body
    if isinstance(statement, ast.ImportFrom) and statement.module
    for imported in statement.names
}

__all__ = ["InputError", "PneumoctError", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("analysis", "radiomics"):
        return import_module(f"pneumoct.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'pneumoct' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
