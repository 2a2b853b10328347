"""A desflow model with two tasks, statistics, and a scenario that makes labels."""

import asyncio
import queue
from datetime import datetime

from desflow import SimulationContext

# Melbourne's clocks go back an hour, a minute into the run.
START = {"logical_start_time": datetime(2026, 4, 5, 2, 59, 0, 250_400), "timezone": "Australia/Melbourne"}


def shop(environment, **settings):
    app = SimulationContext(
        "Shop", **({"factor": 0.0, **START} | settings), random_seed=11, environment=environment
    )
    app.with_stats("basic").add_resource("packers", current_cap=2, max_cap=4)
    app.add_arrival("orders", dist="exponential", rate=2.0)
    app.add_service("packing", dist="exponential", rate=1.25)
    app.add_service("shipping", dist="normal", mean=2.0, std=0.2)
    app.add_step(50, path="Shop.resources.packers.current_cap", value=1, record={"fault": "short staffed"})
    app.add_step(80, record={"fault": "none"})

    @app.task(service_id="packing", resource_id="packers", next="ship")
    def pack(order):
        return {"status": "packed", "weight": order / 3, "__table__": "packed", "ratio": float("inf")}

    @app.task(service_id="shipping")
    def ship(order):
        return {"status": "shipped", "due": datetime(2026, 5, 1), "to": {"city": "Zürich", "stops": (1, 2)}}

    @app.arrival_loop("orders")
    def arrive(context):
        for order in range(10**9):
            entity = yield context.wait_for_arrival("orders")
            context.env.publish_event("gate", {"status": "arrived"})
            context.spawn(pack(order, entity=entity))

    return app


class Collector:
    """A provider that is written as desflow's own are."""

    def __init__(self):
        self.batches = []

    async def run(self, egress_queue):
        while True:
            try:
                self.batches.append(egress_queue.get_nowait())
            except queue.Empty:
                await asyncio.sleep(0.1)

    def records(self):
        return [record for batch in self.batches for record in batch]
