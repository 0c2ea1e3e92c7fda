"""The charts of a model's report. Each is drawn from the rows that are saved beside it."""

import base64
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullLocator
from numpy.typing import ArrayLike

from pneumoct.classify.outcome import SeveralClasses
from pneumoct.classify.survival import RISK_GROUPS, Survival
from pneumoct.evaluate.documents import Ratios
from pneumoct.io.table_writer import csv_text
from pneumoct.models.figures import Nested
from pneumoct.studies.assessment.classifiers import Assessment, HeatMap
from pneumoct.studies.assessment.kaplan_meier import KaplanMeier
from pneumoct.studies.assessment.metrics import Scored
from pneumoct.volume.geometry import Array

_BLUE, _ORANGE, _GREY = "#17639c", "#d0701f", "#8793a0"
_CURVES = [_BLUE, _ORANGE, "#2e8b6b", "#a0519f", "#b3a01c", "#c2434f", "#4fb0d6", "#6b5b4b"]
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={_CURVES})",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.hashsalt": "pneumoct",
    # Class and site names are the user's text, not TeX.
    "text.parse_math": False,
}
_RISK_COLOURS = (_BLUE, _ORANGE, _CURVES[5])
_INCHES, _WIDE_INCHES, _PRINT_DPI = (3.5, 3.0), 7.0, 300
_TSNE_CASES = 1500
# Up to here, the exact method is also the quicker.
_EXACT_TSNE_CASES = 200
_LEGEND_ENTRIES, _LEGEND_LETTERS = 6, 24
_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png", "csv": "text/csv"}
_HEAT_MAP_PIXELS, _HEAT_MAP_OPACITY = 256, 0.6
_FOR, _AGAINST = (255, 130, 20), (30, 130, 255)

Corner = Literal["upper left", "upper right", "lower right"]
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Chart:
    """`contents` holds the picture as "svg" and "png", and its data as "csv"."""

    name: str
    caption: str
    contents: dict[str, bytes]
    is_wide: bool

    def files(self, prefix: str) -> dict[str, bytes]:
        return {f"{prefix}{self.name}.{kind}": content for kind, content in self.contents.items()}

    def url(self, kind: str) -> str:
        return f"data:{_MEDIA_TYPES[kind]};base64,{base64.b64encode(self.contents[kind]).decode()}"


def assessment_charts(assessment: Assessment) -> list[Chart]:
    scored, nested = assessment.scored, assessment.summary.nested
    charts = [_nested_chart(nested, scored.scoring.chance)] if nested and nested.steps[1:] else []
    if isinstance(scored.outcome, Survival):
        charts += _survival_charts(scored, scored.outcome)
    elif not assessment.outcome.names:
        charts += _number_charts(assessment)
    elif scored.varies:
        charts += _class_charts(assessment)
    return [*charts, *_tsne_charts(assessment)]


def roc_chart(models: dict[str, Scored]) -> Chart:
    """With several classes, a curve is the mean of each class against the rest."""
    from sklearn.metrics import roc_curve

    grid, rows = np.linspace(0, 1, 401), []
    for name, scored in models.items():
        curves = [
            np.interp(grid, *roc_curve(two.labels, repeat[:, 0], drop_intermediate=False)[:2])
            for two in _as_two_classes(scored).values()
            for repeat in two.predictions
        ]
        x, y = np.r_[0, grid], np.r_[0, np.mean(curves, axis=0)]
        rows += _rows(curve=name, false_positive_rate=x, sensitivity=y)

    def draw(axes: Axes) -> None:
        axes.plot((0, 1), (0, 1), ":", color=_GREY)
        _lines(axes, rows, "-", "lower right")
        axes.set(xlabel="1 \u2212 specificity", ylabel="Sensitivity")

    return _chart("roc", "ROC", rows, draw)


def training_chart(curves: list[list[list[float]]]) -> Chart:
    rows = [
        {"network": network, "epoch": epoch, "training_loss": ours, "early_stopping_loss": theirs}
        for network, curve in enumerate(curves, 1)
        for epoch, (ours, theirs) in enumerate(curve, 1)
    ]

    def draw(axes: Axes) -> None:
        for curve in map(np.array, curves):
            lines = [
                axes.plot(np.arange(1, len(curve) + 1), loss, color=c, lw=1)[0]
                for loss, c in zip(curve.T, (_BLUE, _ORANGE), strict=True)
            ]
        axes.legend(lines, ("Training", "Early-stopping patients"))
        axes.set(xlabel="Epoch", ylabel="Loss")

    return _chart("training", "Training curves of the saved networks", rows, draw)


def net_benefit(scored: Scored, thresholds: Array) -> Array:
    """True positives a case, less false ones at the threshold's odds (Vickers and Elkin)."""
    probabilities = scored.predictions[..., 0]
    gains = (np.where(scored.labels, 1, -t / (1 - t)) * (probabilities >= t) for t in thresholds)
    return np.array([gain.mean() for gain in gains])


def forest_chart(ratios: Ratios) -> Chart | None:
    rows = [
        {"term": term.title, "model": model, **dict(ratio)}
        for term in ratios.terms
        for model, ratio in (("alone", term.alone), ("adjusted", term.adjusted))
    ]
    points = np.array([[row[key] for key in ("value", "low", "high")] for row in rows], float)
    if np.isnan(points).all():
        return None

    def draw(axes: Axes) -> None:
        axes.axvline(1, ls=":", color=_GREY)
        for first, (model, colour) in enumerate((("Alone", _GREY), ("Adjusted", _BLUE))):
            value, low, high = points[first::2].T
            places = np.arange(len(value)) + 0.3 * first - 0.15
            axes.hlines(places, low, high, colour)
            axes.plot(value, places, "os"[first], ms=5, color=colour, label=model)
        titles = [term.title[-2 * _LEGEND_LETTERS :] for term in ratios.terms]
        axes.set_yticks(range(len(titles)), titles)
        label = f"{ratios.kind.capitalize()} ratio, with 95% interval"
        axes.set(xscale="log", xlabel=label, ylim=(len(titles) - 0.5, -0.5))
        span = np.divide(*axes.get_xlim()[::-1])
        steps = (1, 1.25, 1.5, 2, 3, 5, 6.5, 8) if span < 8 else (1, 2, 5) if span < 500 else (1,)
        axes.xaxis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)

    inches = (_WIDE_INCHES, 0.9 + 0.3 * len(ratios.terms))
    return _chart("forest", "Forest plot", rows, draw, inches)


def _chart(
    name: str,
    caption: str,
    rows: Rows,
    draw: Callable[[Axes], None],
    inches: tuple[float, float] = _INCHES,
) -> Chart:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(inches, layout="constrained")
        draw(figure.subplots())
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        # Laying out is most of the work, and has just been done.
        figure.set_layout_engine(None)
        figure.savefig(png := io.BytesIO(), format="png", dpi=_PRINT_DPI)
    contents = {"svg": svg.getvalue(), "png": png.getvalue(), "csv": csv_text(rows).encode()}
    return Chart(name, caption, contents, inches[0] == _WIDE_INCHES)


def _rows(**columns: ArrayLike) -> Rows:
    cells = (column.tolist() for column in np.broadcast_arrays(*columns.values()))
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _lines(axes: Axes, rows: Rows, style: str, legend_at: Corner) -> None:
    """Each row holds the name of its curve, an x and a y."""
    curves: dict[str, list[list[float]]] = {}
    for name, *point in (row.values() for row in rows):
        curves.setdefault(name, []).append(point)
    lines = [axes.plot(*np.transpose(points), style, ms=4)[0] for points in curves.values()]
    axes.legend(lines, [name[-_LEGEND_LETTERS:] for name in curves], loc=legend_at)


def _as_two_classes(scored: Scored) -> dict[str, Scored]:
    if not isinstance(scored.outcome, SeveralClasses):
        return {"Model": scored}
    return {name: two for name, two in scored.against_rest().items() if two.varies}


def _class_charts(assessment: Assessment) -> Iterator[Chart]:
    scored = assessment.scored
    if isinstance(scored.outcome, SeveralClasses):
        yield roc_chart(_as_two_classes(scored))
    elif assessment.members:
        yield roc_chart({"Mean": scored} | assessment.members)
    else:
        plain = {"Logistic": assessment.logistic} if assessment.logistic else {}
        yield roc_chart({"Model": scored} | plain)
    yield _calibration_chart(scored)
    if not isinstance(scored.outcome, SeveralClasses):
        yield _decision_chart(scored)


def _calibration_chart(scored: Scored) -> Chart:
    rows, bins = [], _bins(scored)
    for name, two in _as_two_classes(scored).items():
        probabilities, labels = two.predictions.ravel(), np.tile(two.labels, len(two.predictions))
        groups = np.array_split(probabilities.argsort(), bins)
        rows += _rows(
            curve=name,
            predicted_probability=[probabilities[group].mean() for group in groups],
            observed_share=[labels[group].mean() for group in groups],
        )
    return _agreement_chart("Calibration", rows, "Observed share")


def _bins(scored: Scored) -> int:
    return int(np.clip(len(scored.labels) // 20, 2, 10))


def _agreement_chart(caption: str, rows: Rows, observed: str) -> Chart:
    def draw(axes: Axes) -> None:
        axes.plot((0, 1), (0, 1), ":", color=_GREY)
        _lines(axes, rows, "o-", "upper left")
        axes.set(xlabel="Predicted probability", ylabel=observed)

    return _chart("calibration", caption, rows, draw)


def _decision_chart(scored: Scored) -> Chart:
    thresholds, prevalence = np.linspace(0.01, 0.95, 95), scored.labels.mean()
    benefits = {
        "Model": net_benefit(scored, thresholds),
        "Treat all": prevalence - (1 - prevalence) * thresholds / (1 - thresholds),
        "Treat none": 0,
    }
    rows = [
        row
        for name, benefit in benefits.items()
        for row in _rows(curve=name, threshold=thresholds, net_benefit=benefit)
    ]

    def draw(axes: Axes) -> None:
        _lines(axes, rows, "-", "upper right")
        limits = (-0.15 * prevalence, 1.1 * prevalence)
        axes.set(xlabel="Threshold probability", ylabel="Net benefit", ylim=limits)

    return _chart("decision-curve", "Decision curve", rows, draw)


def _number_charts(assessment: Assessment) -> Iterator[Chart]:
    observed, predicted = assessment.scored.labels, assessment.scored.calls.mean(axis=0)
    lines = np.array(assessment.cohort.table.lines)[assessment.rows]
    name, residuals = assessment.outcome.column[: 2 * _LEGEND_LETTERS], observed - predicted
    averaged = ", mean over repeats" if len(assessment.scored.calls) > 1 else ""

    def agreement(axes: Axes) -> None:
        ends = (min(observed.min(), predicted.min()), max(observed.max(), predicted.max()))
        axes.plot(ends, ends, ":", color=_GREY)
        axes.plot(predicted, observed, "o", ms=4, alpha=0.7, color=_BLUE)
        axes.set(xlabel="Predicted", ylabel=f"Observed {name}")

    def errors(axes: Axes) -> None:
        axes.axhline(0, ls=":", color=_GREY)
        axes.plot(predicted, residuals, "o", ms=4, alpha=0.7, color=_BLUE)
        axes.locator_params("x", nbins=4)
        axes.set(xlabel=f"Predicted {name}", ylabel="Observed \u2212 predicted")

    rows = _rows(line=lines, predicted=predicted, observed=observed, residual=residuals)
    yield _chart("calibration", f"Observed against predicted{averaged}", rows, agreement)
    yield _chart("residuals", "Residuals", rows, errors)


def _survival_charts(scored: Scored, outcome: Survival) -> Iterator[Chart]:
    assert outcome.horizon
    risks, labels = scored.predictions.ravel(), np.tile(scored.labels, len(scored.predictions))
    rows: Rows = []
    for group in filter(len, np.array_split(risks.argsort(), _bins(scored))):
        curve = KaplanMeier.of(labels[group])
        if (step := curve.step_at(outcome.horizon)) is not None:
            predicted, observed = [risks[group].mean()], 1 - curve.survival[step]
            rows += _rows(curve="Model", predicted_probability=predicted, observed_share=observed)
    if rows:
        caption = f"Calibration at {outcome.column} {outcome.horizon:g}"
        yield _agreement_chart(caption, rows, "Observed share (Kaplan-Meier)")
    yield _kaplan_meier_chart(scored.where(np.unique(scored.patients, return_index=True)[1]))


def _kaplan_meier_chart(scored: Scored) -> Chart:
    """`scored` has one case of each patient."""
    members = {name: scored.calls[0] == number for number, name in enumerate(RISK_GROUPS)}
    curves = {name: KaplanMeier.of(scored.labels[m]) for name, m in members.items() if m.any()}
    rows = [row for name, curve in curves.items() for row in _rows(group=name, **vars(curve))]
    times = scored.labels["time"]

    def draw(axes: Axes) -> None:
        axes.set(
            xlim=(0, 1.02 * times.max() or 1), ylim=(0, 1.02), ylabel="Share without the event"
        )
        axes.set_xlabel(scored.outcome.column[: 2 * _LEGEND_LETTERS])
        ticks = [tick for tick in axes.get_xticks() if 0 <= tick <= axes.get_xlim()[1]]

        def below(text: str, line: int, time: float | None = None, **style: Any) -> None:
            offset, side = (0, "center") if time is not None else (-16, "right")
            style |= {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
            axes.annotate(text, (time or 0, 0), (offset, -42 - 12 * line), ha=side, **style)

        below("Number at risk", 0, weight="bold")
        for line, (name, curve) in enumerate(curves.items(), 1):
            colour, lost = _RISK_COLOURS[RISK_GROUPS.index(name)], curve.censored > 0
            axes.step(curve.time, curve.survival, where="post", color=colour, label=name)
            band = (curve.time, curve.low, curve.high)
            axes.fill_between(*band, step="post", color=colour, alpha=0.12, lw=0)
            axes.plot(curve.time[lost], curve.survival[lost], "|", ms=5, color=colour)
            below(name, line, color=colour)
            for tick in ticks:
                below(str(np.count_nonzero(times[members[name]] >= tick)), line, tick)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=len(curves))

    repeat = ", first repeat" if len(scored.calls) > 1 else ""
    caption = f"Kaplan-Meier curves by the model's risk group{repeat}, with 95% intervals"
    return _chart("kaplan-meier", caption, rows, draw, (_WIDE_INCHES, 4.0))


def _nested_chart(nested: Nested, chance: float) -> Chart:
    steps = nested.steps
    rows = [{"model": step.name, "figure": step.main_name, **dict(step.main)} for step in steps]

    def draw(axes: Axes) -> None:
        axes.axhline(chance, ls=":", color=_GREY)
        for place, row in enumerate(rows):
            axes.plot((place, place), np.array((row["low"], row["high"]), float), color=_BLUE)
            axes.plot(place, np.array(row["value"], float), "o", color=_BLUE)
        names = ["\n".join(step.name.split(" ", 1)) for step in steps]
        axes.set_xticks(range(len(steps)), names)
        axes.set(ylabel=f"{steps[0].main_name}, with 95% interval", xlim=(-0.5, len(steps) - 0.5))

    return _chart("nested", "Nested models", rows, draw)


def _tsne_charts(assessment: Assessment) -> Iterator[Chart]:
    from sklearn.manifold import TSNE

    labels, outcome = assessment.scored.labels, assessment.outcome
    groups = {"site": assessment.sites}
    if outcome.names:
        groups = {"class": np.array(outcome.names)[labels.astype(int)]} | groups
    shown = {name: cells for name, cells in groups.items() if cells is not None}
    if not shown or len(labels) < 5 or not np.ptp(assessment.inputs, axis=0).any():
        return
    cases = np.random.default_rng(0).permutation(len(labels))[:_TSNE_CASES]
    perplexity = min(30, (len(cases) - 1) / 3)
    method = "exact" if len(cases) <= _EXACT_TSNE_CASES else "barnes_hut"
    embedding = TSNE(
        perplexity=perplexity, method=method, init="random", max_iter=400, random_state=0
    )
    points = embedding.fit_transform(assessment.inputs[cases])
    for name, cells in shown.items():
        yield _scatter_chart(name, points, cells[cases])


def _scatter_chart(name: str, points: Array, groups: Array) -> Chart:
    names, counts = np.unique(groups, return_counts=True)
    shown = names[np.argsort(-counts, kind="stable")[:_LEGEND_ENTRIES]]

    def draw(axes: Axes) -> None:
        axes.plot(*points[~np.isin(groups, shown)].T, ".", ms=3, color=_GREY)
        size = 4 if len(points) > 100 else 8
        dots = [axes.plot(*points[groups == g].T, ".", ms=size, alpha=0.7)[0] for g in shown]
        legend = [group[:_LEGEND_LETTERS] for group in shown]
        axes.legend(dots, legend, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2)
        axes.set_axis_off()

    rows = _rows(**{name: groups}, x=points[:, 0], y=points[:, 1])
    return _chart(f"tsne-by-{name}", f"t-SNE of the model's features, by {name}", rows, draw)


def overlay(heat_map: HeatMap) -> Array:
    size = (_HEAT_MAP_PIXELS,) * 2
    grey = cv2.resize(heat_map.image, size, interpolation=cv2.INTER_AREA)[..., None]
    evidence = cv2.resize(heat_map.evidence, size, interpolation=cv2.INTER_CUBIC)
    evidence = evidence[..., None] / (np.abs(evidence).max() or 1)
    share = _HEAT_MAP_OPACITY * np.abs(evidence)
    return (grey * (1 - share) + np.where(evidence > 0, _FOR, _AGAINST) * share).astype(np.uint8)
