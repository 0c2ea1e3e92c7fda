"""The figures of docs/change.md: alignment, new foci, the noise, and telling patients apart.

Every scan, simulated or real, goes through the shipped networks. The method was set on
coronacases_003, covid_ricord_001012, radiopaedia_40 and the two real pairs. The simulations here
use other scans. It exits with an error that lists the targets that were missed.

Usage: python recipes/change.py DATA [breath] [foci] [nodules] [noise] [real] [sicker] [patients]
"""

import sys
from functools import cache
from itertools import combinations, product
from pathlib import Path

import numpy as np

from pneumoct import analyze, measure_change

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import follow_ups
import scan_changes

DATA = Path(sys.argv[1])
HELD_OUT = ("covid_md002", "covid_ricord_000082", "coronacases_001", "radiopaedia_7_85703_0")
OTHERS = ("cap_md002", "normal_md002", "lidc_0003", "nsclc_002", "radiopaedia_40_86625_0")
REAL_PAIRS = (
    ("radiopaedia_10_85902_1", "radiopaedia_10_85902_3"),
    ("radiopaedia_29_86490_1", "radiopaedia_29_86491_1"),
)
# The volume in ml, and the share of its air that a focus fills.
FOCI = ((10, 0.45), (10, 1.0), (30, 0.3))
# The nodules' diameters, and by their course the volumes before and after, as multiples.
NODULE_MM = (8, 14)
NODULE_VOLUMES = {"new": (0, 1), "grown": (1, 2), "shrunk": (2, 1), "gone": (1, 0), "same": (1, 1)}
MOST_ERROR_MM, MOST_CALLED_SHARE, MOST_FOCUS_ERROR = 2, 0.1, 0.2
missed = []


@cache
def scan(name):
    places = (f"dicom/{name}", f"unlabelled/{name}.nii.gz", f"labelled/{name}/ct.nii.gz")
    return analyze(next(DATA / place for place in places if (DATA / place).exists()))


def breath_of(name):
    seed = 10 + HELD_OUT.index(name)
    return follow_ups.Breath.of(scan(name), seed=seed, turn_degrees=(4, -3, 8))


@cache
def breathed(name):
    return follow_ups.breathed(scan(name), breath_of(name))


def row(*cells):
    print("|", " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells), "|")


def require(met, target):
    if not met:
        missed.append(target)


def called_percent(change):
    lungs = change.lungs
    return 100 * (lungs.new_ml + lungs.resolved_ml) / lungs.opacity_ml.after


def breath():
    row(
        *("Scan", "Volume %", "Largest shift mm", "Mean error mm", "95th percentile mm"),
        *("Least Jacobian", "Opacity %", "New or resolved %", "Verdict, and in reverse", "Noise"),
    )
    for name in HELD_OUT:
        later, truth = analyze(breathed(name)[0]), breath_of(name)
        change, back = measure_change(scan(name), later), measure_change(later, scan(name))
        lungs = np.argwhere(breathed(name)[1]["lungs"])
        points_mm = later.ct.geometry.to_patient(np.random.default_rng(0).choice(lungs, 2000))
        errors_mm = np.linalg.norm(change.earlier_positions(points_mm) - truth(points_mm), axis=1)
        unturned = follow_ups.Breath.of(scan(name), seed=truth.seed)
        volume, share = change.lungs.volume_ml, change.lungs.opacity_percent
        least = change.correspondence.spline.volume_ratios().min()
        called = max(called_percent(change), called_percent(back))
        row(
            name,
            100 * volume.change / volume.before,
            np.linalg.norm(unturned(points_mm) - points_mm, axis=1).max(),
            errors_mm.mean(),
            np.quantile(errors_mm, 0.95),
            f"{least:.2f}",
            f"{share.before:.1f} to {share.after:.1f}",
            called,
            f"{change.verdict}, {back.verdict}",
            noise_cells(change, back),
        )
        require(errors_mm.mean() < MOST_ERROR_MM and least > 0, f"{name}: alignment")
        require(called < 100 * MOST_CALLED_SHARE, f"{name}: new or resolved with no change")


def foci():
    row("Scan", "Painted ml", "Air filled", "New ml", "Error %", "Verdict")
    for name in HELD_OUT:
        ct, masks = breathed(name)
        for number, (ml, fill) in enumerate(FOCI):
            place = follow_ups.clear_place(ct.geometry, masks, 1 + number % 2)
            focus = follow_ups.ball(ct.geometry, place, ml)
            focus &= (masks["lungs"] > 0) & (masks["lesions"] == 0)
            later = analyze(follow_ups.painted(ct, masks, focus, fill)[0])
            change, painted_ml = (
                measure_change(scan(name), later),
                focus.sum() * ct.geometry.voxel_ml,
            )
            error = change.lungs.new_ml / painted_ml - 1
            row(name, painted_ml, f"{fill:.0%}", change.lungs.new_ml, 100 * error, change.verdict)
            require(abs(error) < MOST_FOCUS_ERROR, f"{name}: a focus of {ml} ml, {fill:.0%} filled")


def nodules():
    """Solid balls that come, double in volume, halve, go or stay, all in one breath."""
    row("Scan", "Painted", "Diameter mm", "Marked before, after", "Course")
    for name in HELD_OUT[:2]:
        first, taken, places = scan(name), scan(name).segmentation.lesions > 0, {}
        grid, masks = first.ct.geometry, follow_ups.masks_of(first)
        for number, key in enumerate(product(NODULE_VOLUMES, NODULE_MM)):
            places[key] = follow_ups.clear_place(grid, masks | {"lesions": taken}, 1 + number % 2)
            taken |= follow_ups.ball(grid, places[key], 10)

        def with_nodules(moment, first=first, places=places):
            balls = np.zeros(first.ct.hu.shape, bool)
            for (course, mm), place in places.items():
                if ml := NODULE_VOLUMES[course][moment] * np.pi / 6000 * mm**3:
                    balls |= follow_ups.ball(first.ct.geometry, place, ml)
            return follow_ups.painted(first.ct, follow_ups.masks_of(first), balls, 1)

        # A gentle breath, since the simulation squeezes a solid ball like the lung around it.
        breath = follow_ups.Breath.of(first, 8, 0.02, turn_degrees=(4, -3, 8), bump_mm=3)
        later = follow_ups.breathed(follow_ups.measured(*with_nodules(1)), breath)[0]
        change = measure_change(analyze(with_nodules(0)[0]), analyze(later))
        lay_mm = breath(np.array([focus.position_mm for focus in change.foci]))
        for (course, mm), place in places.items():
            apart_mm = np.linalg.norm(lay_mm - grid.to_patient(place), axis=1)
            focus = change.foci[apart_mm.argmin()]
            marked = f"{bool(focus.before)}, {bool(focus.after)}", focus.course
            row(name, course, mm, *(marked if apart_mm.min() < mm else ("False, False", "")))


def noise_cells(*changes):
    """How near each judged figure came to its limit."""
    regions = [region for change in changes for region in (change.lungs, *change.lobes.values())]
    moved = max(
        max(region.new_ml + region.denser_ml, region.resolved_ml + region.fainter_ml)
        / region.noise_ml
        for region in regions
    )
    focus_ml = max(max(region.largest_new_ml, region.largest_resolved_ml) for region in regions)
    weight, followed = changes[0].lungs.opacity_mass_percent, changes[0].foci
    return (
        f"{moved:.0%} of the limit, focus {focus_ml:.1f} ml, "
        f"{sum(focus.has_changed for focus in followed)} of {len(followed)} foci changed, "
        f"by weight {weight.before:.1f} to {weight.after:.1f}%, "
        f"matched {min(change.document.alignment.matched_share for change in changes):.0%}"
    )


def noise():
    row("Scan", "Edit", "Opacity change ml", "New or resolved %", "Verdict", "Noise")
    for name in HELD_OUT[:2]:
        first = scan(name)
        edits = [(edit, ()) for edit in scan_changes.RECONSTRUCTIONS]
        edits += [(edit, (first.segmentation.lungs,)) for edit in scan_changes.MIMICS]
        for edit, arguments in edits:
            change = measure_change(first, analyze(edit(first.ct, *arguments)))
            figures = change.lungs.opacity_ml.change, called_percent(change)
            row(name, edit.__name__, *figures, change.verdict, noise_cells(change))
            require(figures[1] < 100 * MOST_CALLED_SHARE, f"{name}: {edit.__name__}")


def real():
    for first, second in REAL_PAIRS:
        change = measure_change(scan(first), scan(second))
        volume = change.lungs.volume_ml
        row(
            first,
            change.summary,
            volume.before,
            volume.after,
            called_percent(change),
            noise_cells(change),
        )


def patients():
    fits = []
    for first, second in combinations((*HELD_OUT, *OTHERS), 2):
        fits.append(measure_change(scan(first), scan(second), same_patient=True).document.alignment)
        require(fits[-1].is_mismatch, f"{first} and {second} are not refused")
    shares = [fit.better_half_share for fit in fits]
    print(
        f"{sum(fit.is_mismatch for fit in fits)} of {len(fits)} pairs of two patients are refused. "
        f"In the better half the vessels match in {np.median(shares):.0%} of the lung at the "
        f"median, and {max(shares):.0%} at most."
    )


def sicker():
    """One patient after the breath, with most of the lungs painted over."""
    row("Scan", "Painted", "Opacity %", "Matched %", "Summary")
    for name in HELD_OUT[1:3]:
        ct, masks = breathed(name)
        for title, where, fill in (
            ("Solid lower and middle lobes", np.isin(masks["lobes"], (2, 4, 5)), 1.0),
            ("Ground glass throughout", masks["lobes"] > 0, 0.45),
        ):
            later = analyze(follow_ups.painted(ct, masks, where, fill)[0])
            change = measure_change(scan(name), later)
            matched = 100 * change.document.alignment.matched_share
            row(name, title, later.lungs.opacity_percent, matched, change.summary)
            require(change.verdict in ("worse", "withheld"), f"{name}: {title}")


for part in (breath, foci, nodules, noise, real, sicker, patients):
    if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
        print(f"\n{part.__name__.capitalize()}")
        part()
sys.exit("Missed: " + "; ".join(missed) if missed else 0)
