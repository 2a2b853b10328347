#!/usr/bin/env python3
"""A workshop in SimPy. It writes the last seven days to Parquet under lake/, and then goes on in real time,
with each record as a line of JSON on standard output.

    pip install ./python simpy
    python examples/python/workshop.py 30    # the seconds to stay live
"""

import random
import sys
from collections.abc import Generator
from dataclasses import dataclass

import simpy

import millpond
import millpond.simpy

WEEK = 7 * 24 * 3600
MEAN_SECONDS_BETWEEN_PARTS = 60
# Each station's machines, and the mean seconds that one takes for a part.
STATIONS = {"cut": (1, 40), "weld": (3, 150), "paint": (2, 80)}

Process = Generator[simpy.Event, None, None]


@dataclass
class Visit:
    waited: float
    worked: float


class Workshop:
    def __init__(self, env: simpy.Environment, simulation: millpond.Simulation) -> None:
        self.env, self.simulation, self.random = env, simulation, random.Random(1)
        self.stations = {name: simpy.Resource(env, machines) for name, (machines, _) in STATIONS.items()}

    def arrivals(self) -> Process:
        for number in range(sys.maxsize):
            yield self.env.timeout(self.random.expovariate(1 / MEAN_SECONDS_BETWEEN_PARTS))
            self.env.process(self.part(number))

    def part(self, number: int) -> Process:
        for name, station in self.stations.items():
            came = self.env.now
            with station.request() as turn:
                yield turn
                visit = Visit(self.env.now - came, self.random.expovariate(1 / STATIONS[name][1]))
                yield self.env.timeout(visit.worked)
            self.simulation.publish_event(f"part-{number}", visit, task=name, instance=number)

    def gauges(self) -> Process:
        """Reads the queues every ten minutes of history, and every second once the run is live."""
        while True:
            for name, station in self.stations.items():
                self.simulation.publish_telemetry(f"{name}.queue", len(station.queue))
            yield self.env.timeout(600 if self.env.now < WEEK else 1)


def main(live_seconds: float) -> None:
    lake = millpond.Egress("parquet", path="lake/{table}/day={timestamp:%F}/")
    builder = (
        millpond.Builder()
        .with_simulation(factor=0, logical_start_time="-7d", go_live_at="now", lag_monitor_interval="10m")
        .add_egress(lake, when="history", batch_size=10_000)
        .add_egress(millpond.Egress("stdout"), when="live", batch_size=10, flush_interval=0.5)
    )
    with builder.open() as pipeline:
        env = simpy.Environment()
        workshop = Workshop(env, millpond.simpy.bind(env, pipeline))
        env.process(workshop.arrivals())
        env.process(workshop.gauges())
        env.run(until=WEEK)
        # The history's files are final before the live run begins.
        workshop.simulation.flush()
        env.run(until=WEEK + live_seconds)
    print(pipeline.stats(), file=sys.stderr)


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 30)
