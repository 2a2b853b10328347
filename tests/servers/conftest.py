"""Tests against a real Kafka broker and a real S3 store, which `scripts/servers start` runs.

Without them these tests are skipped, or fail if $CI is set. $MILLPOND_MESSAGES is the size of the
long scenarios. Other clients write what Millpond reads, and read what it writes.
"""

import io
import json
import os
import signal
import socket
import subprocess
import time
import uuid
from pathlib import Path

import boto3
import botocore.config
import confluent_kafka as kafka
import pyarrow.parquet as pq
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/servers"


def unique(stem):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


class Servers:
    def __init__(self, status):
        self.__dict__.update(status)
        self.script = SCRIPT
        self.broker = self.kafka["PLAINTEXT"]
        self.client = {"bootstrap.servers": self.broker, "log_level": 0, "enable.metrics.push": False}
        self.store = boto3.client(
            "s3",
            endpoint_url=self.s3["http"],
            aws_access_key_id=self.user,
            aws_secret_access_key=self.password,
            region_name="us-east-1",
            config=botocore.config.Config(proxies={}),
        )

    def __call__(self, *arguments):
        return subprocess.run([SCRIPT, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout

    def topics(self):
        admin = AdminClient(self.client)
        return set(admin.list_topics(timeout=30).topics)

    def topic(self, partitions=1, name=None, **config):
        return Topic(self, name or unique("topic"), partitions, config)


class Topic:
    def __init__(self, servers, name, partitions, config):
        self.servers, self.name, self.partitions = servers, name, partitions
        self.group, self.sent = unique("group"), 0
        self.reconnect()
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        self.admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
        while len(self.admin.list_topics(name, timeout=30).topics[name].partitions) < partitions:
            time.sleep(0.02)

    def reconnect(self):
        """An administrator's client does not find its group again after the broker has restarted."""
        self.admin = AdminClient(self.servers.client)

    def send(self, messages, **settings):
        """Each message is the arguments of `produce`."""
        failures = []
        settings |= {
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
        producer = kafka.Producer(
            self.servers.client | settings | {"enable.idempotence": True, "queue.buffering.max.messages": 0}
        )
        for message in messages:
            producer.produce(self.name, **message)
        assert producer.flush(60) == 0
        assert not failures

    def send_numbers(self, count):
        """Message n is at offset n // partitions of partition n % partitions."""
        numbers = range(self.sent, self.sent + count)
        self.sent += count
        self.send(
            {"value": f'{{"n":{n},"note":"message {n}"}}', "partition": n % self.partitions} for n in numbers
        )

    def offsets(self):
        """The group's committed offset in each partition that has one."""
        asked = [kafka.ConsumerGroupTopicPartitions(self.group)]
        offsets = self.admin.list_consumer_group_offsets(asked)[self.group].result().topic_partitions
        return {each.partition: each.offset for each in offsets if each.offset >= 0}

    def committed(self):
        """The numbers of the messages that the group's offsets have passed."""
        step = self.partitions
        return {n for number, offset in self.offsets().items() for n in range(number, offset * step, step)}

    def shares(self):
        """How many partitions each member of the group has."""
        try:
            group = self.admin.describe_consumer_groups([self.group])[self.group].result()
        except kafka.KafkaException:
            return []
        return sorted(len(member.assignment.topic_partitions) for member in group.members)

    def read(self):
        settings = {"group.id": unique("reader"), "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = kafka.Consumer(self.servers.client | settings | {"fetch.wait.max.ms": 10})
        consumer.assign([kafka.TopicPartition(self.name, n, 0) for n in range(self.partitions)])
        messages, ended = [], set()
        while len(ended) < self.partitions:
            message = consumer.poll(30)
            if message.error():
                assert message.error().code() == kafka.KafkaError._PARTITION_EOF
                ended.add(message.partition())
            else:
                messages.append(message)
        consumer.close()
        return messages

    def values(self):
        return [json.loads(message.value()) for message in self.read()]

    def input(self, properties=None, **more):
        quick = {"auto.commit.interval.ms": 50, "heartbeat.interval.ms": 200, "fetch.wait.max.ms": 50}
        source = {"type": "kafka", "brokers": self.servers.broker, "topics": self.name, "group": self.group}
        return source | {"properties": quick | (properties or {})} | more

    def output(self, **more):
        return {"type": "kafka", "name": "hot", "brokers": self.servers.broker, "topic": self.name} | more


class Lake:
    """A prefix of the bucket."""

    def __init__(self, servers):
        self.servers, self.prefix = servers, unique("lake") + "/"
        self.url = f"s3://{servers.bucket}/{self.prefix}"
        self.seen = {}

    def output(self, **more):
        servers = self.servers
        login = {
            "endpoint": servers.s3["http"],
            "access_key_id": servers.user,
            "secret_access_key": servers.password,
        }
        return {"type": "parquet", "name": "cold", "path": self.url} | login | more

    def objects(self):
        pages = self.servers.store.get_paginator("list_objects_v2")
        pages = pages.paginate(Bucket=self.servers.bucket, Prefix=self.prefix)
        return {each["Key"]: each["ETag"] for page in pages for each in page.get("Contents", [])}

    def unfinished(self):
        listing = self.servers.store.list_multipart_uploads(Bucket=self.servers.bucket)
        return [each["Key"] for each in listing.get("Uploads", []) if self.prefix in each["Key"]]

    def get(self, key):
        return self.servers.store.get_object(Bucket=self.servers.bucket, Key=key)["Body"].read()

    def table(self, key):
        return pq.read_table(io.BytesIO(self.get(key)))

    def numbers(self):
        """Column n of every object. Fails if one that an earlier call saw has changed or gone."""
        objects = self.objects()
        assert all(objects.get(key) == tag for key, (tag, _) in self.seen.items())
        for key in objects.keys() - self.seen.keys():
            self.seen[key] = objects[key], self.table(key)["n"].to_pylist()
        return [n for _, numbers in self.seen.values() for n in numbers]


class Streams:
    """Runs one-stream configurations."""

    def __init__(self, millpond):
        self.millpond = millpond

    def file(self, source, sink, count=1000, decode=True, **more):
        batch = [{"type": "batch", "count": count, "timeout_ms": 50}]
        pipeline = {"thread_num": 2, "processors": [{"type": "json_to_arrow"}] * decode + batch}
        stream = {"input": source, "pipeline": pipeline, "output": sink} | more
        return self.millpond.write(unique("stream") + ".yaml", json.dumps({"streams": [stream]}))

    def run(self, source, sink, status=0, env=None, **more):
        file = self.file(source, sink, **more)
        return self.millpond("run", file, "--report", "report.json", status=status, env=env)

    def start(self, source, sink, *flags, **more):
        return self.millpond.start("run", self.file(source, sink, **more), "--report", "report.json", *flags)

    def lines(self, rows):
        name = self.millpond.write(unique("input"), "".join(json.dumps(row) + "\n" for row in rows))
        return {"type": "file", "path": name}

    @staticmethod
    def finish(process, status=0, stop=None):
        if stop:
            process.send_signal(stop)
        _, errors = process.communicate(timeout=120)
        assert process.returncode == status, errors.decode()
        return errors.decode()

    def drain(self, process):
        return self.finish(process, stop=signal.SIGTERM)


@pytest.fixture(scope="session")
def running():
    done = subprocess.run([SCRIPT, "status"], capture_output=True, text=True, check=False)
    if done.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "no servers are running: `scripts/servers start`"
        )
    return json.loads(done.stdout)


@pytest.fixture
def servers(running, no_logins, monkeypatch):
    # pyarrow's client would otherwise ask the machine's metadata service for a region.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return Servers(running)


@pytest.fixture
def outage(servers):
    """The servers, for a test that stops one. The server is started again after the test."""
    yield servers
    servers("start")


@pytest.fixture
def lake(servers):
    return Lake(servers)


@pytest.fixture
def streams(millpond):
    return Streams(millpond)


@pytest.fixture
def size():
    return int(os.environ.get("MILLPOND_MESSAGES", "100000"))


@pytest.fixture
def closed_address():
    """A loopback address that this process has reserved, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"
