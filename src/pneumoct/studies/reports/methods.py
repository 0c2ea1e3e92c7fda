"""A methods paragraph for a paper, written from what a run really did."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pneumoct.classify.cards import (
    CapsuleCard,
    ClassifierCard,
    EnsembleCard,
    RadiomicsCard,
)
from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.outcome import SeveralClasses, TwoClasses
from pneumoct.classify.survival import MOST_EVENT_TIMES, Survival
from pneumoct.classify.verdict import TEST, WITH_RADIOMICS, listed
from pneumoct.classify.views import MOST_SLICES
from pneumoct.evaluate.documents import Ratios
from pneumoct.io.table import BEYOND_LIMIT
from pneumoct.radiomics.stored import StoredSettings
from pneumoct.studies.assessment.classifiers import Assessment
from pneumoct.studies.assessment.intervals import RESAMPLES
from pneumoct.studies.learners.settings import EARLY_STOPPING_SHARE, INNER_FOLDS, NETWORKS
from pneumoct.version import __version__

# A sentence cites one as [@name].
REFERENCES = {
    "austin": "Austin PC. Balance diagnostics for comparing the distribution of baseline "
    "covariates between treatment groups in propensity-score matched samples. Stat Med "
    "2009;28:3083-3107. doi:10.1002/sim.3697",
    "bergstra": "Bergstra J, Bardenet R, Bengio Y, K\u00e9gl B. Algorithms for hyper-parameter "
    "optimization. Advances in Neural Information Processing Systems 24, 2011.",
    "cox": "Cox DR. Regression models and life-tables. J R Stat Soc Series B 1972;34:187-220. "
    "doi:10.1111/j.2517-6161.1972.tb00899.x",
    "efron": "Efron B, Tibshirani RJ. An Introduction to the Bootstrap. Chapman & Hall, 1993.",
    "harrell": "Harrell FE, Califf RM, Pryor DB, Lee KL, Rosati RA. Evaluating the yield of "
    "medical tests. JAMA 1982;247:2543-2546. doi:10.1001/jama.1982.03320430047030",
    "hesterberg": "Hesterberg TC. What teachers should know about the bootstrap: resampling in "
    "the undergraduate statistics curriculum. Am Stat 2015;69:371-386. "
    "doi:10.1080/00031305.2015.1089789",
    "pan": "Pan F, Ye T, Sun P, et al. Time course of lung changes at chest CT during recovery "
    "from coronavirus disease 2019 (COVID-19). Radiology 2020;295:715-721. "
    "doi:10.1148/radiol.2020200370",
    "platt": "Platt J. Probabilistic outputs for support vector machines and comparisons to "
    "regularized likelihood methods. Advances in Large Margin Classifiers, 1999:61-74.",
    "pyradiomics": "van Griethuysen JJM, Fedorov A, Parmar C, et al. Computational radiomics "
    "system to decode the radiographic phenotype. Cancer Res 2017;77:e104-e107. "
    "doi:10.1158/0008-5472.CAN-17-0339",
    "tibshirani": "Tibshirani R. Regression shrinkage and selection via the lasso. J R Stat Soc "
    "Series B 1996;58:267-288. doi:10.1111/j.2517-6161.1996.tb02080.x",
    "varma": "Varma S, Simon R. Bias in error estimation when using cross-validation for model "
    "selection. BMC Bioinformatics 2006;7:91. doi:10.1186/1471-2105-7-91",
}
_CITATION = re.compile(rf"\[@({'|'.join(REFERENCES)})\]")


@dataclass(frozen=True)
class Methods:
    paragraph: str
    references: list[str]

    @property
    def text(self) -> str:
        numbered = (f"{number}. {cited}\n" for number, cited in enumerate(self.references, 1))
        return f"Methods\n\n{self.paragraph}\n\nReferences\n\n{''.join(numbered)}"


def methods_of(
    card: ClassifierCard, assessments: list[Assessment], ratios: Ratios | None
) -> Methods:
    first = assessments[0]
    sentences, external = [*_cohort(card, assessments)], first.repeats is None
    if isinstance(card, RadiomicsCard):
        sentences += _inputs(card, first)
        sentences += _cox(card, card.survival) if card.survival else _learning(card)
        if not external:
            sentences.append("Every one of these steps was redone inside each fold [@varma].")
    elif isinstance(card, CapsuleCard | EnsembleCard):
        sentences.append(_image_learning(card))
    sentences += [*_nested(assessments[-1], card), *_statistics(first), *_ratios(ratios)]
    text = " ".join(sentences)
    cited = list(dict.fromkeys(_CITATION.findall(text)))
    paragraph = _CITATION.sub(lambda found: f"[{cited.index(found[1]) + 1}]", text)
    return Methods(paragraph, [REFERENCES[name] for name in cited])


def _cohort(card: ClassifierCard, assessments: list[Assessment]) -> Iterator[str]:
    cohort, outcome, last = assessments[0].cohort, card.outcome, assessments[-1]
    kind = {"quantity": ", as a number", "survival": ", as a time to an event"}.get(
        outcome.field, ""
    )
    yield (
        f"We analysed {len(cohort.table)} cases of {len(set(cohort.patients))} patients with "
        f"pneumoct {__version__}. The outcome was {outcome.title}{kind}."
    )
    if last.repeats is None:
        yield (
            f"The model had been developed on {card.data.cases} cases of {card.data.patients} "
            f"patients with pneumoct {card.version}, and was applied unchanged."
        )
        return
    if isinstance(card, RadiomicsCard) and card.settings.subset:
        yield f"Only rows with {listed(card.settings.subset)} were used."
    if cohort.duplicates:
        yield "Cases that were duplicates of each other counted as one patient."
    if last.name == TEST:
        by_table = "split" in cohort.table.headings
        how = "named beforehand" if by_table else "drawn at random, stratified by outcome,"
        yield f"{last.summary.patients} patients were {how} for an independent test."
    if isinstance(card, RadiomicsCard):
        settings = card.settings
        times = "once" if settings.repeats == 1 else f"{settings.repeats} times"
        yield (
            f"{'The other' if last.name == TEST else 'All'} {card.data.patients} patients "
            f"entered a {settings.folds}-fold cross-validation that was split by patient, "
            f"stratified by outcome and run {times} (seed {settings.seed})."
        )


def _inputs(card: RadiomicsCard, assessment: Assessment) -> Iterator[str]:
    cohort, features, named = assessment.cohort, card.features, card.covariate_inputs
    people = [name for name in DEMOGRAPHICS if name in card.inputs.names and name not in named]
    if card.measured_scans:
        yield (
            "Lungs, lobes and opacities were segmented automatically, unless a mask was given. The "
            "severity score sums the five lobes' involvement, each from 0 to 5 [@pan]."
        )
    if features and card.extraction:
        yield _extraction(card.extraction)
    always = [covariate.name for covariate in card.covariates]
    if not features:
        yield f"The inputs were {listed([*people, *always])}."
    else:
        kept = f", beside {listed(always)}, which the model always had" if always else ""
        yield (
            f"Inputs were selected from {listed([f'{len(features):,} features', *people])} by "
            f"LASSO [@tibshirani], with the penalty chosen in {INNER_FOLDS} inner "
            f"folds{kept}; the final model has {len(card.selected)}."
        )
    for covariate, values in cohort.covariates.items():
        cells = cohort.table.texts(covariate.key)
        if covariate.levels is None and any(map(BEYOND_LIMIT.match, cells)):
            yield (
                f"Values of {covariate.name} below a limit of detection counted as half that "
                "limit, and those above one as the limit."
            )
        if missing := values.count(None):
            yield f"{covariate.name} was missing in {missing} of the cases."
    if any(covariate.levels for covariate in card.covariates):
        yield "Categories were coded as indicators."
    yield (
        "Inputs were scaled by their median and quartiles, and missing values were "
        "replaced by the median."
    )


def _extraction(extraction: StoredSettings) -> str:
    if extraction.params:
        images = listed(list(extraction.params.get("imageType", ["Original"])))
        how = f"a PyRadiomics parameter file (image types {images}; its content is in card.json)"
    else:
        voxel, span = extraction.voxel_mm, extraction.range_hu
        widths = [
            f"{family} {'/'.join(f'{width:g}' for width in widths_hu)}"
            for family, widths_hu in extraction.bin_widths_hu.items()
        ]
        how = listed(
            [
                f"isotropic voxels of {voxel:g} mm" if voxel else "the scan's own voxels",
                f"{span[0]:g} to {span[1]:g} HU" if span else "all HU",
                f"bin widths in HU of {', '.join(widths)}",
            ]
        )
    return (
        f"Radiomics features, defined as in PyRadiomics [@pyradiomics], were extracted from the "
        f"region '{extraction.region or 'lungs'}' with {how}."
    )


def _cox(card: RadiomicsCard, outcome: Survival) -> Iterator[str]:
    if card.features:
        yield "The selection was made on martingale residuals."
    yield (
        "The model was a ridge-penalised Cox regression [@cox], with long follow-up cut into "
        f"{MOST_EVENT_TIMES} periods and Efron's handling of ties. Its penalty was chosen among "
        f"{_counted(card.settings.trials, 'value')} in {INNER_FOLDS} inner folds. Their held-out "
        "scores gave the calibration slope and Breslow's baseline hazard, and so the probability "
        f"of the event by {outcome.column} {outcome.horizon:g}. Three risk groups were cut at the "
        "tertiles of that probability in the training cases."
    )


def _learning(card: RadiomicsCard) -> Iterator[str]:
    design, outcome = card.settings.tuned, card.outcome
    assert design
    network = (
        f"the mean of {NETWORKS} multilayer perceptrons, stopped early on "
        f"{EARLY_STOPPING_SHARE:.0%} of the training patients and tuned in "
        f"{_counted(card.settings.trials, 'trial')} of a tree-structured Parzen estimator "
        "[@bergstra]"
    )
    shape = f"{_counted(design.layers, 'hidden layer')} of {design.units} units"
    if card.settings.linear is None:
        yield f"The model was {network}; the final one has {shape}."
    else:
        final = "is the regression" if card.settings.linear else f"has {shape}"
        ridge = f"ridge-penalised {outcome.regression} regression"
        yield (
            f"The model was either a {ridge} or {network}, whichever did better in the inner "
            f"folds; the final one {final}."
        )
    if outcome.names:
        decision = "the answer is the most probable class"
        if isinstance(outcome, TwoClasses):
            decision = f"the threshold ({card.threshold:.2f}) is the training prevalence"
        yield f"Probabilities were calibrated by Platt's method [@platt], and {decision}."
    else:
        yield "Predictions were calibrated by least squares on those of the inner folds."


def _image_learning(card: CapsuleCard | EnsembleCard) -> str:
    shown, weights = card.preparation, "ImageNet" if card.settings.pretrained else "random"
    image = "a maximum intensity projection" if shown.project else f"up to {MOST_SLICES} slices"
    lungs = "of the segmented lungs" if shown.lung_mask else "without a lung mask"
    how = _capsules(card, weights) if isinstance(card, CapsuleCard) else _ensemble(card, weights)
    return (
        f"Each case was shown as {image} {lungs}, at {shown.size} x {shown.size} pixels. {how} "
        "Probabilities were calibrated by Platt's method [@platt]."
    )


def _capsules(card: CapsuleCard, weights: str) -> str:
    run = card.settings
    head = "a capsule head with dynamic routing" if run.capsules else "a linear head"
    trained = "Both were" if run.end_to_end else "The head alone was"
    return (
        f"A {run.backbone} backbone with {weights} weights fed {head}. {trained} trained with Adam "
        f"(rate {run.learning_rate:g}, batches of {run.batch_size}, seed {run.seed}), and epoch "
        f"{run.kept_epoch} of at most {run.epochs} was kept. Validation patients were held out for "
        "the calibration."
    )


def _ensemble(card: EnsembleCard, weights: str) -> str:
    run = card.settings
    kept = ", ".join(f"{sweep.chosen} of {name}" for name, sweep in card.selection.items())
    stage = "last stage" if run.last_stage else "last stage but one"
    features = "averaged over the image" if run.pool else "flattened"
    tuned = f" They were then fine-tuned for at most {run.fine_tune_epochs} epoch(s)."
    return (
        f"Features from the {stage} of {len(card.selection)} backbone(s) with {weights} weights "
        f"were {features} and ranked by ANOVA. Their number was chosen in {run.folds} folds of the "
        f"training patients ({kept}; seed {run.heads.seed}), and each backbone got one dense layer."
        f"{tuned if run.fine_tune_epochs else ''} The answer is the members' majority."
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _nested(assessment: Assessment, card: ClassifierCard) -> Iterator[str]:
    """`assessment` is the strongest test."""
    if len(steps := assessment.steps) < 2:
        return
    inputs: Sequence[str] = [
        "radiomics features chosen by LASSO [@tibshirani]"
        if step.name == WITH_RADIOMICS
        else listed(step.adds) or "no input"
        for step in steps
    ]
    is_fitted = steps[0].is_refitted or isinstance(card, RadiomicsCard)
    kind = f"ridge-penalised {card.outcome.regression} " if is_fitted else ""
    yield (
        f"To test what CT adds, nested {kind}models were compared: first with "
        f"{'; then adding '.join(inputs)}."
    )
    if steps[0].is_refitted:
        yield (
            "They were cross-validated within the test patients, with the trained models' scores "
            "as inputs."
        )
    yield (
        f"CT was held to add if, in the {assessment.summary.title.lower()}, the intervals of a "
        "model's gain over the first, and of its lead over every shortcut that was better than "
        "chance, lay above 0."
    )


def _ratios(ratios: Ratios | None) -> Iterator[str]:
    if ratios:
        kind = "Cox" if ratios.kind == "hazard" else "logistic"
        names = list(dict.fromkeys(term.name for term in ratios.terms))
        yield (
            f"{ratios.kind.capitalize()} ratios with Wald's 95% intervals came from unpenalised "
            f"{kind} regressions of {listed(names)}, each alone and all together, on the first "
            f"row of every patient without a missing value ({ratios.patients} for all together)."
        )


def _statistics(assessment: Assessment) -> Iterator[str]:
    outcome = assessment.outcome
    figure = "the area under the ROC curve"
    if isinstance(outcome, SeveralClasses):
        figure += ", as the mean of each class against the rest,"
    elif isinstance(outcome, Survival):
        figure = "Harrell's C-index [@harrell]"
    elif not outcome.names:
        figure = "R\u00b2 and the mean absolute error of the held-out predictions"
    averaged = "averaged over the repeats, " if assessment.summary.repeats > 1 else ""
    yield (
        f"We report {figure} {averaged}with 95% intervals from {RESAMPLES:,} bootstrap resamples "
        "of the patients [@efron], which leave out the variation from retraining."
    )
    if names := [shortcut.name for shortcut in assessment.summary.audit.shortcuts]:
        yield f"As a check, the model was compared with linear models of: {'; '.join(names)}."
    if names or assessment.steps[1:]:
        yield (
            "In every comparison the baseline counted as no worse than chance. The interval of a "
            "difference was expanded for small samples [@hesterberg], and its lower end was at "
            "most the model's lead over the 97.5th percentile of blind guesses."
        )
    yield "Groups are described with standardised differences [@austin]."
