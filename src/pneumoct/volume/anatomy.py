"""The label numbers of each structure. Those of lungs and lobes are lungmask's."""

from enum import IntEnum

import numpy as np

# A newborn's lungs hold more than this.
MINIMUM_LUNG_ML = 60.0


class Side(IntEnum):
    RIGHT = 1
    LEFT = 2

    @property
    def key(self) -> str:
        return self.name.lower()


class Lobe(IntEnum):
    LEFT_UPPER = 1
    LEFT_LOWER = 2
    RIGHT_UPPER = 3
    RIGHT_MIDDLE = 4
    RIGHT_LOWER = 5

    @property
    def key(self) -> str:
        return self.name.lower()

    @property
    def title_text(self) -> str:
        return self.name.replace("_", " ").capitalize()

    @property
    def side(self) -> Side:
        return Side[self.name.split("_")[0]]


class Lesion(IntEnum):
    GROUND_GLASS = 1
    CONSOLIDATION = 2


class Pleura(IntEnum):
    EFFUSION = 1
    PNEUMOTHORAX = 2


class Airway(IntEnum):
    CENTRAL = 1
    PERIPHERAL = 2


VESSEL = 1

SIDE_OF_LOBE = np.array([0, *(lobe.side for lobe in Lobe)], np.uint8)
