"""The fixed columns of cohort.csv."""

from pneumoct.volume.anatomy import Lobe

STATUS_OK = "ok"
IDENTITY = ("case", "status", "reason", "input", "line", "patient")
ACQUISITION = ("age", "sex", "scanner", "kernel", "slice_thickness_mm")
LUNG_MEASURES = (
    "volume_ml",
    "opacity_ml",
    "opacity_percent",
    "ground_glass_percent",
    "consolidation_percent",
    "mean_hu",
)
LOBE_MEASURES = ("score", "volume_ml", "opacity_percent")
WAVE = ("wave_th_percent", "wave_f_percent")
RESULTS = (
    "score",
    "score_maximum",
    *LUNG_MEASURES,
    *WAVE,
    *(f"{lobe.key}_{measure}" for lobe in Lobe for measure in LOBE_MEASURES),
    "probability",
    "predicted",
    "abstained",
)
COLUMNS = (*IDENTITY, *ACQUISITION, *RESULTS, "warnings", "notes", "format_version")
