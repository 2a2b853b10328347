"""A run of the command as a service, watched through its own endpoint."""

import json
import re
import signal
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

# This client uses no proxy, so a request goes only to the run.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def stream(*egresses, source=None, **more):
    """A stream of JSON lines, by default from standard input."""
    pipeline = {"thread_num": 1, "processors": [{"type": "json_to_arrow"}]}
    return {"input": source or {"type": "stdin"}, "pipeline": pipeline, "egress": list(egresses)} | more


class Metrics:
    """One scrape, as Prometheus's own parser reads it."""

    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))

    def all(self, name, **labels):
        samples = [sample for family in self.families for sample in family.samples]
        return [s for s in samples if s.name == f"millpond_{name}" and labels.items() <= s.labels.items()]

    def __call__(self, name, **labels):
        (sample,) = self.all(name, **labels)
        return sample.value

    def state(self, egress):
        (sample,) = [sample for sample in self.all("egress_state", egress=egress) if sample.value == 1]
        return sample.labels["state"]


class Service:
    def __init__(self, millpond, one_stream, name="service"):
        self.millpond, self.sent, self.report_file = millpond, 0, f"{name}.json"
        file = millpond.write(f"{name}.yaml", json.dumps({"streams": [one_stream]}))
        self.log_file = millpond.folder / f"{name}.log"
        with open(self.log_file, "w") as log:
            self.process = millpond.start(
                "run", file, "--metrics", 0, "--report", self.report_file, stderr=log
            )
        millpond.wait_until(lambda: "/healthz" in self.log() or self.process.poll() is not None)
        self.host, port = re.search(r"http://(.*):(\d+)/metrics", self.log()).groups()
        self.port = int(port)
        millpond.wait_until(lambda: self.get("/metrics")[0] == 200)

    def log(self):
        return self.log_file.read_text()

    def get(self, path):
        try:
            with OPENER.open(f"http://{self.host}:{self.port}{path}", timeout=8) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metrics(self):
        return Metrics(self.get("/metrics")[1])

    def wait_for(self, condition, rows=0):
        """Scrapes until `condition` holds, and sends `rows` rows before each scrape."""
        scrapes = []

        def holds():
            self.send(rows)
            scrapes[:] = [self.metrics()]
            return condition(scrapes[0])

        self.millpond.wait_until(holds)
        return scrapes[0]

    def send(self, rows, **fields):
        for n in range(self.sent, self.sent + rows):
            self.process.stdin.write(json.dumps({"n": n} | fields).encode() + b"\n")
        self.process.stdin.flush()
        self.sent += rows

    def finish(self, status=0, stop=False):
        """Ends the input, or sends SIGTERM. Returns the report's line of each egress."""
        if stop:
            self.process.send_signal(signal.SIGTERM)
        self.process.stdin.close()
        assert self.process.wait(timeout=120) == status, self.log()
        (report,) = self.millpond.lines(self.report_file)
        return {line["name"]: line for line in report["egress"]}
