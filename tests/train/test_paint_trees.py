import numpy as np
import pytest

from pneumoct.train.masks.paint_trees import grow_tree


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_reaches_every_tip_once_and_keeps_its_lobes_apart(seed):
    rng = np.random.default_rng(seed)
    tips = rng.uniform(0, 100, (rng.integers(1, 400), 3))
    lobes = 1 + (tips[:, 0] > 50)
    tree = grow_tree(tips, lobes, np.array([50.0, 50, 110]), rng)
    np.testing.assert_allclose(np.sort(tree.ends_mm[tree.tips == 1], 0), np.sort(tips, 0))
    np.testing.assert_array_equal(tree.lobes, 1 + (tree.ends_mm[:, 0] > 50))
