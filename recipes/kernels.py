"""How far the density figures agree between two reconstructions of one acquisition.

Usage: python recipes/kernels.py DATA, where DATA holds labelled/ and dicom/

The first rows are a real pair, each segmented on its own. Their voxel sizes are nominal, so the
masses are given by the litre. The others are simulated from two real scans, under their masks.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import fft

from pneumoct import CTVolume, read_ct
from pneumoct.analysis import measure, segment
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.segment.segmentation import Segmentation

# The gain at fine detail, the frequency (per mm) at which it sets in, and the noise that is added.
KERNELS = {
    "as scanned": (1.0, 0.4, 0),
    "smoother": (0.0, 0.4, 0),
    "sharp": (2.5, 0.35, 30),
    "edge-enhancing": (3.0, 0.2, 60),
    "sharp, low dose": (2.5, 0.35, 120),
}
# The share of its density that aerated lung keeps, and the lowest HU that the scanner stores.
SETTINGS = {"": (1.0, -1024), ", deep breath, clipped at -1000": (0.6, -1000)}


def reconstructed(hu: np.ndarray, pixel_mm: float, kernel: str) -> np.ndarray:
    """Back-projection's noise rises with the frequency, and passes through the same kernel."""
    gain, onset, noise_hu = KERNELS[kernel]
    rows, columns = fft.fftfreq(hu.shape[1], pixel_mm), fft.rfftfreq(hu.shape[2], pixel_mm)
    frequency = np.hypot(rows[:, None], columns).astype(np.float32)
    response = gain + (1 - gain) * np.exp(-((frequency / onset) ** 2))
    white = np.random.default_rng(0).standard_normal(hu.shape, np.float32)
    grain = response * np.sqrt(frequency) * np.exp(-((frequency / 0.6) ** 2))
    image, noise = (
        fft.irfft2(fft.rfft2(values) * weights, hu.shape[1:])
        for values, weights in ((hu, response), (white, grain))
    )
    return image + noise * (noise_hu / noise.std())


def inflated(ct: CTVolume, found: Segmentation, kept: float) -> np.ndarray:
    """Vessels and opacities stay as they are."""
    hu = ct.hu.astype(np.float32)
    share = np.interp(hu, (-750, -500), (kept, 1)).astype(np.float32)
    return np.where(found.lungs > 0, (hu + 1000) * share - 1000, hu)


def report(title: str, ct: CTVolume, found: Segmentation) -> None:
    result = measure(ct, found)
    both = result.rows()[-1]
    figures = (
        result.document.provenance.noise_hu,
        *(both[f"{name}_percent"] for name in ("over_inflated", "wave_th", "wave_f")),
        *(1000 * both[name] / both["volume_ml"] for name in ("mass_g", "rim_corrected_mass_g")),
    )
    cells = (title, *("withheld" if figure is None else f"{figure:.0f}" for figure in figures))
    print(f"| {' | '.join(cells)} |", flush=True)


data = Path(sys.argv[1])
print("| Scan | Noise | Over-inflated | WAVE.th | WAVE.f | g/l | Rim corrected |")
for number, kernel in ((1, "smooth"), (3, "sharp")):
    ct = read_ct(data / f"labelled/radiopaedia_10_85902_{number}/ct.nii.gz")
    report(f"radiopaedia_10, {kernel}", ct, segment(ct))

for name, path in (("covid_md002", data / "dicom/covid_md002"), ("sample", SAMPLE_CT)):
    found = segment(ct := read_ct(path))
    for setting, (kept, floor_hu) in SETTINGS.items():
        hu = inflated(ct, found, kept)
        for kernel in KERNELS:
            values = np.rint(reconstructed(hu, ct.geometry.spacing_mm[2], kernel)).clip(floor_hu)
            report(f"{name}, {kernel}{setting}", replace(ct, hu=values.astype(np.int16)), found)
