"""C and Go programs reach Kafka and S3 through the configuration alone."""

import json
import os
import shutil

import pytest
from conftest import COMMAND, ROOT

BUILDS = {
    "c": f"cc -Wall -Wextra -Werror '{ROOT}/tests/servers/host.c' $(pkg-config --cflags --libs millpond-static)",
    "go": "go -C tests/servers/go build -o ../../../a.out",
}


@pytest.mark.parametrize("language", BUILDS)
def test_a_host_publishes_to_kafka_and_s3(millpond, servers, lake, language):
    if language == "go" and not shutil.which("go") and not os.environ.get("CI"):
        pytest.skip("Go is not installed")
    folder, topic = millpond.folder, servers.topic()
    millpond("--from", COMMAND.parent, "--prefix", folder, "--library-only", program=ROOT / "scripts/install")
    # Go's cache remembers what pkg-config said for a package's folder, so the module is copied.
    for part in ["go", "tests/servers/go"]:
        shutil.copytree(ROOT / part, folder / part)
    env = {"PKG_CONFIG_PATH": f"{folder}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{folder}/lib", "GOWORK": "off"}
    millpond("-c", BUILDS[language], program="/bin/sh", env=env)
    millpond(json.dumps({"egress": [topic.output(), lake.output()]}), program=folder / "a.out", env=env)
    assert [value["n"] for value in topic.values()] == lake.numbers() == list(range(1000))
    if language != "c":
        return

    # The host declares the table `numbers`. Its topic is refused then, before any egress has a row.
    by_table = json.dumps({"egress": [topic.output(topic=topic.name + "-{table}"), lake.output()]})
    errors = millpond(by_table, program=folder / "a.out", env=env, status=1).stderr
    assert f'there is no topic "{topic.name}-numbers"' in errors
    assert len(lake.numbers()) == 1000
    numbers = servers.topic(name=f"{topic.name}-numbers")
    millpond(by_table, program=folder / "a.out", env=env)
    assert len(numbers.values()) == 1000
