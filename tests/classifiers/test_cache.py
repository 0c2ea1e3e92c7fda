import os
import shutil
import time

import numpy as np

from pneumoct.io.cache import cache_folder, cached, feature_map_folder


def test_value_is_kept_by_its_key_which_is_not_written_down(tmp_path):
    assert [
        cached(tmp_path, key, lambda n=n: n) for n, key in enumerate(["Jane", "Joe", "Jane"])
    ] == [0, 1, 0]
    assert not [file for file in tmp_path.rglob("*.json") if "Jane" in file.read_text()]


def test_damaged_entry_is_computed_again(tmp_path):
    cached(tmp_path, "key", lambda: 1)
    next(tmp_path.rglob("*.pkl")).write_bytes(b"half")
    assert cached(tmp_path, "key", lambda: 2) == 2


def test_cache_that_came_with_a_model_is_never_unpickled(tmp_path):
    cached(tmp_path / "theirs", "key", lambda: "theirs")
    shutil.copytree(tmp_path / "theirs", tmp_path / "received")
    assert cached(tmp_path / "received", "key", lambda: "ours") == "ours"


def entries(folder):
    return sorted(folder.rglob("output.pkl"), key=lambda file: file.stat().st_mtime_ns)


def last_used(file, *, days_ago):
    os.utime(file, (time.time() - days_ago * 86400, file.stat().st_mtime))


def test_entries_that_were_long_unused_are_evicted(tmp_path):
    cached(tmp_path, "old", lambda: 1)
    last_used(entries(tmp_path)[0], days_ago=31)
    cached(tmp_path, "new", lambda: 1)
    cache_folder(tmp_path, tmp_path / "model")
    assert [cached(tmp_path, key, lambda: 2) for key in ("old", "new")] == [2, 1]


def test_feature_maps_over_the_limit_evict_their_own_oldest_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr("pneumoct.io.cache.MOST_BYTES", 250_000)
    (users := tmp_path / ("a" * 32)).mkdir()
    (users / "scan.nii").write_bytes(bytes(300_000))
    cached(tmp_path, "row", lambda: "kept")
    last_used(entries(tmp_path)[0], days_ago=20)
    maps, noise = feature_map_folder(tmp_path), np.random.default_rng(0).bytes(100_000)
    for key in range(3):
        cached(maps, key, lambda: noise)
    last_used(entries(maps)[1], days_ago=2)
    cache_folder(tmp_path, tmp_path / "model")
    assert len(entries(maps)) == 2
    assert (users / "scan.nii").exists()
    assert cached(tmp_path, "row", lambda: "lost") == "kept"
