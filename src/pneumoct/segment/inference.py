"""Running the networks on one scan. Each runs once, and only if something asks for it."""

from functools import cached_property

from pneumoct.models.runtime import Network
from pneumoct.notes import Code, Note
from pneumoct.segment.airways import central_airways
from pneumoct.segment.cavities import find_cavities
from pneumoct.segment.fill import without_zero_fill
from pneumoct.segment.lungs import CavityContents, find_contents
from pneumoct.segment.models import shipped_model, shipped_network
from pneumoct.segment.pose import find_pose
from pneumoct.segment.qc.orientation import pose_notes
from pneumoct.segment.qc.scan import masking_fill_hu, require_lungs, require_unmasked
from pneumoct.segment.segmenter import Segmenter, shipped_segmenter
from pneumoct.segment.upright import Upright
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.threads import in_background
from pneumoct.volume.geometry import Array, filled_slices
from pneumoct.volume.images import CTVolume


def load_networks() -> None:
    """Ahead of their use, for a caller that has time to spare."""
    shipped_segmenter()
    for kind in ("pose", "chest", "airways", "lobes", "fissures"):
        shipped_network(kind)


class Inference:
    """`models` and `notes` record what has run so far.

    `turn_degrees` is the patient's turn from supine, if that is known already.
    """

    def __init__(
        self, ct: CTVolume, segmenter: Segmenter | None, turn_degrees: float | None = None
    ) -> None:
        self._ct, self._segmenter, self._turn_degrees = ct, segmenter, turn_degrees
        self.models: dict[str, str] = {}
        self.notes: list[Note] = []

    @property
    def turn_degrees(self) -> float:
        """0 unless some step needed the patient supine, and found otherwise."""
        return self._turn_degrees or 0.0

    @cached_property
    def masking_fill_hu(self) -> float | None:
        return masking_fill_hu(self._ct)

    @cached_property
    def upright(self) -> Upright:
        if self._turn_degrees is None:
            pose = find_pose(self._network("pose"), *self._working_as_it_lies)
            self._turn_degrees = pose.turn_degrees
        return Upright(self._ct.geometry, self._turn_degrees)

    @cached_property
    def upright_hu(self) -> Array:
        return self.upright.scan(self._hu)

    @cached_property
    def working(self) -> tuple[WorkingGrid, Array]:
        """The upright scan as the slice network sees it."""
        if not self.upright.degrees:
            return self._working_as_it_lies
        grid = WorkingGrid.around_body(self.upright_hu, self.upright.geometry)
        return grid, grid.from_source(self.upright_hu)

    @cached_property
    def contents(self) -> CavityContents:
        found = self._upright_contents
        return CavityContents(*map(self.upright.back, (found.lungs, found.lesions, found.pleura)))

    def checked_lungs(self) -> Array:
        """The lungs, once it is clear that this is a chest and that it lies the right way up."""
        lungs = self._upright_contents.lungs
        require_lungs(self.upright_hu, lungs, self.upright.geometry)
        # Now that the chest is found, a pelvis or a head need have no say in which end is up.
        with_lung = filled_slices(lungs) / len(lungs)
        pose = find_pose(self._network("pose"), *self.working, (with_lung[0], with_lung[-1]))
        self.notes += pose_notes(self._ct, pose)
        return self.contents.lungs

    def _network(self, kind: str) -> Network:
        self.models[kind] = shipped_model(kind).sha256
        return shipped_network(kind)

    @cached_property
    def _hu(self) -> Array:
        return self._ct.hu if self.masking_fill_hu is not None else without_zero_fill(self._ct.hu)

    @cached_property
    def _working_as_it_lies(self) -> tuple[WorkingGrid, Array]:
        grid = WorkingGrid.around_body(self._hu, self._ct.geometry)
        return grid, grid.from_source(self._hu)

    @cached_property
    def _upright_contents(self) -> CavityContents:
        require_unmasked(self.masking_fill_hu)
        segmenter = self._segmenter or shipped_segmenter()
        self.models["segmentation"] = segmenter.sha256
        if self._segmenter:
            message = "The segmentation network is the user's own, not the shipped one."
            self.notes.append(Note(Code.USER_SEGMENTER, message))
        cavities = find_cavities(self._network("chest"), *self.working)
        airways = in_background(central_airways, self._network("airways"), cavities, *self.working)
        return find_contents(segmenter, cavities, airways, *self.working)
