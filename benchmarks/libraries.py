"""pneumoct's own numerical routines against the libraries that could replace them, in CPU time.

Usage: OMP_NUM_THREADS=1 PNEUMOCT_THREADS=1 python benchmarks/libraries.py
"""

import time
from functools import partial

import numpy as np
import SimpleITK
from sklearn.neural_network import MLPClassifier

from pneumoct import read_ct
from pneumoct.classify.cards import TunedDesign
from pneumoct.classify.outcome import TwoClasses
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.radiomics.filters import laplacian
from pneumoct.radiomics.glcm import maximal_correlation
from pneumoct.radiomics.raster import Raster
from pneumoct.studies.learners.mlp import fit_mlp


def compare(title, ours, theirs, repeats):
    costs = []
    for work in (ours, theirs):
        work()
        start = time.process_time()
        for _ in range(repeats):
            work()
        costs.append(1000 * (time.process_time() - start) / repeats)
    print(f"| {title} | {costs[0]:.3g} ms | {costs[1]:.3g} ms | {costs[1] / costs[0]:.1f} |")


def by_numpy(matrix):
    return np.sqrt(np.linalg.eigvalsh(matrix.T @ matrix)[-1])


SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
ct = read_ct(SAMPLE_CT)
print("| Work | pneumoct | The library | Ratio |\n|---|---|---|---|")

# The co-occurrences of the sample chest at a bin width of 5 HU.
present, levels = np.unique(ct.hu[::4].clip(-1020, 180) // 5, return_inverse=True)
pairs = np.zeros((len(present),) * 2)
np.add.at(pairs, (levels[..., 1:], levels[..., :-1]), 1)
shares = (pairs + pairs.T) / 2 / pairs.sum()
roots = np.outer(*[np.sqrt(shares.sum(axis=0))] * 2)
matrix = shares / roots - roots
half = np.tril(shares)
cells, margin = np.ascontiguousarray(np.argwhere(half), np.uint16), shares.sum(axis=0)
listed = partial(maximal_correlation, cells, half[half > 0], margin, margin, True)
compare("MCC", listed, partial(by_numpy, matrix), 50)

image = Raster.on(ct.hu.astype(np.float32), ct.geometry)
by_itk = partial(SimpleITK.LaplacianRecursiveGaussian, image.to_itk(), 2.0, True)
compare("LoG", partial(laplacian, image, 2.0, lambda values: values), by_itk, 2)

outcome, rng = TwoClasses(negative="no", positive="yes"), np.random.default_rng(0)
design = TunedDesign(layers=1, units=16, dropout=0.2, learning_rate=0.01, l2=0.003)
for cases, features in ((60, 6), (400, 25)):
    inputs = rng.normal(size=(cases, features))
    labels, held_out = inputs[:, 0] + rng.normal(size=cases) > 0, np.arange(cases) < cases // 5
    theirs = MLPClassifier(
        [design.units],
        alpha=design.l2,
        batch_size=np.count_nonzero(~held_out) // 6,
        learning_rate_init=design.learning_rate,
        early_stopping=True,
        validation_fraction=0.2,
    )
    ours = partial(fit_mlp, inputs, outcome, outcome.encoded(labels), held_out, design, rng)
    compare(f"MLP, {cases} cases", ours, partial(theirs.fit, inputs, labels), 15)
