"""A trained capsule network or slice ensemble."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pneumoct.classify.answer import Classification, MemberAnswer, SliceAnswer
from pneumoct.classify.cards import ImageCard
from pneumoct.classify.classifier import Classifier, Prediction
from pneumoct.classify.distribution import CHILD, Traits, protocol_traits
from pneumoct.classify.views import Views, network_batches
from pneumoct.classify.voting import Votes, for_call
from pneumoct.measure.aeration import Aeration
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.notes import Note
from pneumoct.radiomics.row import Features
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume

OUTPUTS = ("scores", "evidence", "features")
# A projection through more slices is brighter, and more slices give more chances of a false vote.
SLICE_COUNT_MARGIN = 1.5
_PIXELS_AT_ONCE = 4 * 224**2


@dataclass(frozen=True, eq=False)
class Reading:
    """What a network makes of each image of a case.

    `scores` are by (image, member, score), where two classes have one score and several have one
    each. `evidence` has a map for each score. `features` tell unfamiliar images.
    """

    scores: Array
    evidence: Array
    features: Array


class ImageModel(Classifier):
    card: ImageCard

    def __init__(self, folder: ModelFolder[ImageCard], onnx: bytes | None = None) -> None:
        """`onnx` is the network of a model that has not been saved yet."""
        super().__init__(folder)
        self.preparation, self.rule = self.card.preparation, self.card.rule
        self._scaling, self._domain = self.card.features.scaling, self.card.domain
        self._network = Network(onnx or folder.network_bytes())

    def read(self, views: Views) -> Reading:
        parts = map(self._network.outputs, network_batches(views.images, _PIXELS_AT_ONCE))
        scores, evidence, features = map(np.concatenate, zip(*parts, strict=True))
        count, width = len(scores), self.outcome.width
        maps = evidence.reshape(count, width, *evidence.shape[-2:])
        return Reading(scores.reshape(count, -1, width), maps, features)

    def case_votes(self, *readings: Reading) -> Votes:
        """With a row for each of the cases."""
        pooled = np.array([self.rule.pooling(reading.scores) for reading in readings])
        return self.rule.by_case.votes(self.outcome, pooled)

    def objection(
        self, views: Views, reading: Reading, age: float, traits: Traits | None
    ) -> str | None:
        if not views.lung_slices:
            return "no lungs were found"
        fewest, most = self.rule.lung_slices
        found = []
        if views.is_scan and views.numbers and not self.rule.tested_on_scans:
            found.append("no rule for a patient was fitted and tested on whole scans")
        elif not fewest / SLICE_COUNT_MARGIN <= views.lung_slices <= most * SLICE_COUNT_MARGIN:
            usual = f"{fewest} to {most}" if fewest < most else f"{most}"
            found.append(
                f"the lungs are in {views.lung_slices} slice(s), and in {usual} in the training "
                "cases"
            )
        found += self._domain.patient_objections(age, traits)
        if self._domain.traits is None and CHILD in (traits or ()):
            found.append("this is a child's chest, and the training pictures gave no ages")
        if self._unfamiliar(reading).mean() > 0.5:
            found.append("the images are far from those of the training cases")
        return "; ".join(found) or None

    def classify_scan(
        self,
        ct: CTVolume,
        lungs: Array,
        *,
        notes: Sequence[Note],
        withheld: bool,
        aeration: Aeration,
        features: Features | None = None,
    ) -> Classification:
        if withheld:
            reason = "the lungs are cut off, or their mask is implausible"
            return self.classification(Prediction(None, None, reason), lung_slices=0)
        traits = protocol_traits((note.code for note in notes), ct.acquisition.kernel)
        age = ct.acquisition.age_years
        views = self.preparation.of_scan(ct, lungs)
        return self.classify_views(views, np.nan if age is None else age, traits)

    def classify_views(self, views: Views, age: float, traits: Traits | None) -> Classification:
        """The answer, each member's part in it, and each slice's vote."""
        reading = self.read(views)
        if objection := self.objection(views, reading, age, traits):
            prediction, members = Prediction(None, None, objection), []
        else:
            votes = self.case_votes(reading)
            answer = votes.majority[0]
            prediction = self.prediction(votes.mean[0], answer)
            members = [
                MemberAnswer(
                    name=name, probability=float(for_call(own, answer)), label=self.label(call)
                )
                for name, own, call in zip(
                    self.rule.members, votes.probabilities[0], votes.calls[0], strict=True
                )
            ]
        slices = self._slices(views, reading) if views.lung_slices else []
        return self.classification(
            prediction, members=members, slices=slices, lung_slices=views.lung_slices
        )

    def _slices(self, views: Views, reading: Reading) -> list[SliceAnswer]:
        votes = self.rule.by_slice.votes(self.outcome, reading.scores)
        means, answers, far = votes.mean, votes.majority, self._unfamiliar(reading)
        # As with the probability: for the positive class of two, or else for the slice's answer.
        counted = True if self.outcome.width == 1 else answers[:, None]
        counts = (votes.calls == counted).sum(axis=1)
        return [
            SliceAnswer(
                slice=number,
                probability=None if far[row] else float(for_call(means[row], answers[row])),
                label=None if far[row] else self.label(answers[row]),
                votes=None if far[row] else int(counts[row]),
                voters=len(self.rule.members),
            )
            for row, number in enumerate(views.numbers)
        ]

    def _unfamiliar(self, reading: Reading) -> Array:
        return self._domain.is_far(self._scaling(reading.features))
