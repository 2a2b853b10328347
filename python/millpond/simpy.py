"""Millpond's simulation, on the clock of a plain SimPy environment."""

import math
from typing import TYPE_CHECKING

from ._native import Simulation
from ._pipeline import Pipeline

if TYPE_CHECKING:
    import simpy

__all__ = ["bind"]


def bind(env: "simpy.Environment", pipeline: Pipeline) -> Simulation:
    """Starts the pipeline's simulation, and has `env` move its clock before each step.

    A unit of `env`'s time is a second, and `env.now` is `sim_ts`. The pipeline's `factor` and `go_live_at` set
    the pace, so `env` need not be a `RealtimeEnvironment`.
    """
    simulation = pipeline.simulation()
    advance_to, peek, step = simulation.advance_to, env.peek, env.step
    advance_to(env.now)

    def advance_and_step() -> None:
        if (time := peek()) < math.inf:
            advance_to(time)
        step()

    env.step = advance_and_step  # type: ignore[method-assign]
    return simulation
