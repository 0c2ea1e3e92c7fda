"""A trained capsule network or slice ensemble."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pneumoct.classify.answer import Classification, MemberAnswer, SliceAnswer
from pneumoct.classify.cards import ImageCard
from pneumoct.classify.classifier import Classifier
from pneumoct.classify.covariates import Value
from pneumoct.classify.distribution import CHILD, Traits, protocol_traits
from pneumoct.classify.views import Views, network_batches
from pneumoct.classify.voting import Votes, for_call
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.notes import Note
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume

OUTPUTS = ("scores", "evidence", "features")
# A projection through more slices is brighter, and more slices give more chances of a false vote.
SLICE_COUNT_MARGIN = 1.5
_PIXELS_AT_ONCE = 4 * 224**2


@dataclass(frozen=True, eq=False)
class NetworkOutputs:
    """What a network makes of each image of a case.

    `scores` are by (image, member, score), where two classes have one score and several have one
    each. `evidence` has a map for each score. `embeddings` tell unfamiliar images.
    """

    scores: Array
    evidence: Array
    embeddings: Array


class ImageModel(Classifier):
    card: ImageCard

    def __init__(self, folder: ModelFolder[ImageCard], onnx: bytes | None = None) -> None:
        """`onnx` is the network of a model that has not been saved yet."""
        super().__init__(folder)
        self.preparation, self.rule = self.card.preparation, self.card.rule
        self._network = Network(onnx or folder.network_bytes())

    def run(self, views: Views) -> NetworkOutputs:
        parts = map(self._network.outputs, network_batches(views.images, _PIXELS_AT_ONCE))
        scores, evidence, embeddings = map(np.concatenate, zip(*parts, strict=True))
        count, width = len(scores), self.outcome.width
        maps = evidence.reshape(count, width, *evidence.shape[-2:])
        return NetworkOutputs(scores.reshape(count, -1, width), maps, embeddings)

    def case_votes(self, *cases: NetworkOutputs) -> Votes:
        """With a row for each of the cases."""
        pooled = np.array([self.rule.pooling(outputs.scores) for outputs in cases])
        return self.rule.by_case.votes(self.outcome, pooled)

    def reason_to_abstain(
        self, views: Views, outputs: NetworkOutputs, age: float, traits: Traits | None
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
        found += self.card.domain.unfamiliar_patient(age, traits)
        if self.card.domain.traits is None and CHILD in (traits or ()):
            found.append("this is a child's chest, and the training pictures gave no ages")
        if self._out_of_distribution(outputs).mean() > 0.5:
            found.append("the images are far from those of the training cases")
        return "; ".join(found) or None

    def classify_scan(
        self,
        ct: CTVolume,
        lungs: Array,
        *,
        notes: Sequence[Note],
        withheld: bool,
        values: Mapping[str, Value],
    ) -> Classification:
        if withheld:
            reason = "the lungs are cut off, or their mask is implausible"
            return self.abstention(reason, lung_slices=0)
        traits = protocol_traits((note.code for note in notes), ct.acquisition.kernel)
        age = ct.acquisition.age_years
        views = self.preparation.of_scan(ct, lungs)
        return self.classify_views(views, np.nan if age is None else age, traits)

    def classify_views(self, views: Views, age: float, traits: Traits | None) -> Classification:
        """The answer, each member's part in it, and each slice's vote."""
        outputs = self.run(views)
        slices = self._slices(views, outputs) if views.lung_slices else []
        if reason := self.reason_to_abstain(views, outputs, age, traits):
            return self.abstention(reason, slices=slices, lung_slices=views.lung_slices)
        votes, names = self.case_votes(outputs), self.outcome.names
        answer = votes.majority[0]
        by_member = zip(self.rule.members, votes.probabilities[0], votes.calls[0], strict=True)
        members = [
            MemberAnswer(name=name, probability=float(for_call(p, answer)), label=names[int(call)])
            for name, p, call in by_member
        ]
        return self.answer(
            votes.mean[0], answer, members=members, slices=slices, lung_slices=views.lung_slices
        )

    def _slices(self, views: Views, outputs: NetworkOutputs) -> list[SliceAnswer]:
        votes = self.rule.by_slice.votes(self.outcome, outputs.scores)
        means, answers, far = votes.mean, votes.majority, self._out_of_distribution(outputs)
        # As with the probability: for the positive class of two, or else for the slice's answer.
        counted = True if self.outcome.width == 1 else answers[:, None]
        counts = (votes.calls == counted).sum(axis=1)
        return [
            SliceAnswer(
                slice=number,
                probability=None if far[row] else float(for_call(means[row], answers[row])),
                label=None if far[row] else self.outcome.names[int(answers[row])],
                votes=None if far[row] else int(counts[row]),
                voters=len(self.rule.members),
            )
            for row, number in enumerate(views.numbers)
        ]

    def _out_of_distribution(self, outputs: NetworkOutputs) -> Array:
        return self.card.domain.is_far(self.card.features(outputs.embeddings))
