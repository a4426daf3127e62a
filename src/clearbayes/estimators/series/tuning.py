"""The fitted constants of the prior across views."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """``training/tune_series.py`` searches these on simulated series.

    Parameters
    ----------
    still_gate, moving_gate : float
        A patch counts as changed once its power is this many standard deviations above the noise's: among 64
        still views, and along a flow, which always leaves some error.
    threshold, ridge : float
        In a changed patch, the squared threshold of the pilot, and the noise's factor in the Wiener gain.
    edge : float
        A block's trace must stand this many standard deviations above the largest that noise gives.
    band : float
        Traces are sought in a block's cosines of fewer half periods than this.
    step_stiffness, run_stiffness : float
        The highest precision, in inverse squared pixels, of a flow's change from one scale to the next: between
        neighbours, and from a key to its run.
    give : float
        How far that precision falls where the views agree that the flow does change.
    run_taper : float
        A run's weight falls to 1 / e this many views from its key.
    misfit : float
        A run's weight falls to a quarter where its residual has this much more variance than the noise.
    """

    still_gate: float
    moving_gate: float
    threshold: float
    ridge: float
    edge: float
    band: float
    step_stiffness: float
    run_stiffness: float
    give: float
    run_taper: float
    misfit: float

    def gate_among(self, views: int) -> float:
        """`still_gate` for any number of views. The more there are, the more a false change adds to their error."""
        return self.still_gate * (views / 64) ** 0.15


TUNING = Tuning(
    still_gate=4.0,
    moving_gate=2.0,
    threshold=7.0,
    ridge=0.8,
    edge=2.0,
    band=4.2,
    step_stiffness=16.0,
    run_stiffness=1000.0,
    give=2.0,
    run_taper=6.0,
    misfit=0.1,
)
