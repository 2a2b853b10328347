"""C and Go programs reach Kafka and S3 through the configuration alone."""

import json
import os
import shutil
from decimal import Decimal

import hosts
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


def test_order_books_reach_kafka_with_their_levels_decimals_enum_and_uuid(millpond, servers):
    topic, example = servers.topic(), (ROOT / "examples/cpp/order_book.cpp").read_text()
    to_lake = json.dumps("egress: [{type: parquet, path: 'lake/{table}/'}]\n")
    assert to_lake in example
    millpond.write(
        "books.cpp", example.replace(to_lake, json.dumps(f"egress: [{json.dumps(topic.output())}]"))
    )
    millpond(3, program=hosts.build(f"{millpond.folder}/books.cpp", millpond.folder))
    books = [json.loads(message.value(), parse_float=Decimal) for message in topic.read()]
    assert [book["phase"] for book in books] == ["auction", "open", "halted"]
    assert [book.get("last") for book in books] == [None, Decimal("100.2501"), None]
    assert books[0]["session"] == "6ba7b810-9dad-41d1-80b4-00c04fd430c8"
    assert books[0]["asks"] == [
        {"price": Decimal("100.25") + n * Decimal("0.0025"), "quantity": 150 * n, "orders": n}
        for n in range(1, 11)
    ]
