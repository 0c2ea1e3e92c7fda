"""The share of patients who are still free of the event, as time goes on."""

from dataclasses import dataclass

import numpy as np

from pneumoct.studies.assessment.intervals import Z_95
from pneumoct.volume.geometry import Array


@dataclass(frozen=True, eq=False)
class KaplanMeier:
    """At time 0 and then at each time of an event or a last contact.

    `low` and `high` are Greenwood's 95% interval, on the log-log scale.
    """

    time: Array
    at_risk: Array
    censored: Array
    survival: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, labels: Array) -> "KaplanMeier":
        from statsmodels.duration.survfunc import SurvfuncRight

        times, distinct = labels["time"], np.unique(labels["time"])
        with np.errstate(all="ignore"):
            curve = SurvfuncRight(times, labels["event"].astype(int))
            steps = np.r_[0, curve.surv_times.searchsorted(distinct, "right")]
            survival, error = np.r_[1, curve.surv_prob][steps], np.r_[0, curve.surv_prob_se][steps]
            reach = np.exp(Z_95 * np.nan_to_num(error / survival / -np.log(survival)))
        places = distinct.searchsorted(times)
        leaving, censored = np.bincount(places), np.bincount(places, ~labels["event"]).astype(int)
        return cls(
            np.r_[0, distinct],
            np.r_[len(times), leaving[::-1].cumsum()[::-1]],
            np.r_[0, censored],
            survival,
            survival**reach,
            survival ** (1 / reach),
        )

    def step_at(self, time: float) -> int | None:
        """The position that holds at that time; None if nobody was followed for so long."""
        if time > self.time[-1] and self.survival[-1] > 0:
            return None
        return int(self.time.searchsorted(time, "right")) - 1
