"""Pictures of the bundled chest, each posed and windowed in its own way."""

import cv2
import numpy as np

SIZE = 96


def picture(chest, rng, *, ill=False, index=None, window=None, size=SIZE):
    """A slice with its lung mask. An ill one has dense patches all over the lungs."""
    areas = (chest.lungs > 0).sum(axis=(1, 2))
    index = rng.choice(np.flatnonzero(areas > 0.6 * areas.max())) if index is None else index
    hu, lung = chest.hu[index].astype(np.float32), (chest.lungs[index] > 0).astype(np.float32)
    if ill:
        patches = cv2.resize(
            rng.normal(size=(24, 24)), hu.shape[::-1], interpolation=cv2.INTER_CUBIC
        )
        hu = np.where((lung > 0) & (patches > 0), np.maximum(hu, -300), hu)
    centre = np.array(hu.shape[::-1]) / 2 + rng.normal(0, 6, 2)
    matrix = cv2.getRotationMatrix2D(centre, rng.uniform(-12, 12), rng.uniform(0.85, 1.05))
    matrix[:, 2] += rng.normal(0, 8, 2)
    hu, lung = (
        cv2.resize(
            cv2.warpAffine(plane, matrix, plane.shape[::-1], borderValue=outside),
            (size, size),
            interpolation=cv2.INTER_AREA,
        )
        for plane, outside in ((hu, -1000), (lung, 0))
    )
    low, high = window or (rng.uniform(-1400, -1100), rng.uniform(100, 300))
    return np.rint(255 * np.clip((hu - low) / (high - low), 0, 1)).astype(np.uint8), lung > 0.5


def write_cohort(folder, chest, patients, *, slices=None, seed=0):
    """One picture a patient or, with `slices`, a folder of so many."""
    rng, lines = np.random.default_rng(seed), ["Path;Patient;Label"]
    for number in range(patients):
        ill, name = number % 2 == 1, f"{seed}-{number}"
        files = [f"{name}/{n}.png" for n in range(slices)] if slices else [f"{name}.png"]
        for file in files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(folder / file, picture(chest, rng, ill=ill)[0])
        lines.append(f"{name if slices else files[0]};subject-{name};{'COVID' if ill else 'other'}")
    (folder / f"cohort-{seed}.csv").write_text("\n".join(lines))
    return folder / f"cohort-{seed}.csv"
