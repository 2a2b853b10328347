"""SASL and TLS, and the errors for a wrong address, topic, bucket or password."""

import time

import pytest

WRONG = "not-the-password"
ROWS = [{"n": n} for n in range(10)]


def login(servers, protocol, mechanism):
    properties = {"security.protocol": protocol}
    if mechanism:
        properties |= {
            "sasl.mechanism": mechanism,
            "sasl.username": servers.user,
            "sasl.password": servers.password,
        }
    if "SSL" in protocol:
        properties["ssl.ca.location"] = servers.certificate
    return {"brokers": servers.kafka[protocol], "properties": properties}


def refusal(streams, source, sink, status, env=None):
    """Returns the errors of a run that cannot start. The run must fail sooner than a stall would."""
    started = time.monotonic()
    errors = streams.run(source, sink, status=status, env=env).stderr
    assert time.monotonic() - started < 15
    assert WRONG not in errors
    return errors


def both_ways(streams, topic, **wrong):
    return [
        refusal(streams, streams.lines(ROWS), topic.output(**wrong), 2),
        refusal(streams, topic.input(**wrong), {"type": "drop"}, 1),
    ]


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [("SASL_PLAINTEXT", "PLAIN"), ("SSL", None), ("SASL_SSL", "SCRAM-SHA-512")],
)
def test_rows_go_there_and_back_with_sasl_and_tls(servers, streams, millpond, protocol, mechanism):
    topic, secure = servers.topic(), login(servers, protocol, mechanism)
    streams.run(streams.lines(ROWS), topic.output(**secure))
    streams.run(topic.input(stop_at_end=True, **secure), {"type": "jsonl", "path": "back"})
    assert millpond.lines("back") == ROWS


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_kafka_password_is_named_and_not_shown(servers, streams, mechanism):
    wrong = login(servers, "SASL_PLAINTEXT", mechanism)
    wrong["properties"] |= {"sasl.password": WRONG, "debug": "security,conf"}
    for errors in both_ways(streams, servers.topic(), **wrong):
        assert f'the login of "{servers.user}" failed; check sasl.username, sasl.password' in errors


def test_a_broker_with_an_unknown_certificate_is_refused(servers, streams):
    wrong = {"brokers": servers.kafka["SSL"], "properties": {"security.protocol": "SSL"}}
    for errors in both_ways(streams, servers.topic(), **wrong):
        assert "certificate verify failed" in errors


@pytest.mark.parametrize("listener", ["SSL", "SASL_PLAINTEXT"])
def test_a_listener_that_wants_another_protocol_gets_a_hint(servers, streams, listener):
    for errors in both_ways(streams, servers.topic(), brokers=servers.kafka[listener], connect_timeout=1):
        assert "Disconnected" in errors
        assert "security.protocol" in errors


def test_a_wrong_broker_address_is_named(servers, streams, closed_address):
    for errors in both_ways(streams, servers.topic(), brokers=closed_address, connect_timeout=1):
        assert f"Kafka at {closed_address}" in errors
        assert "Connection refused" in errors


def test_a_wrong_topic_is_named(servers, streams):
    topic = servers.topic()
    topic.name = "absent"
    for errors in both_ways(streams, topic, connect_timeout=1):
        assert 'there is no topic "absent"' in errors
    errors = refusal(streams, streams.lines(ROWS), topic.output(topic="absent-{table}"), 1)
    assert 'there is no topic "absent-events"' in errors


def test_a_wrong_store_address_bucket_or_key_is_named(servers, lake, streams, closed_address):
    mistakes = [
        (
            {"endpoint": f"http://{closed_address}", "connect_timeout": 1},
            [closed_address, "Connection refused"],
        ),
        ({"path": "s3://absent/x/"}, ["s3://absent/x/", "bucket exists"]),
        ({"secret_access_key": WRONG}, ["SignatureDoesNotMatch", "secret access key"]),
        ({"access_key_id": "nobody"}, ["InvalidAccessKeyId"]),
        ({"endpoint": servers.s3["https"], "connect_timeout": 1}, ["certificate"]),
    ]
    for mistake, words in mistakes:
        errors = refusal(streams, streams.lines(ROWS), lake.output(**mistake), 2)
        assert all(word in errors for word in words), errors


def test_check_shows_no_secret(servers, lake, streams, millpond):
    source = servers.topic().input(**login(servers, "SASL_SSL", "PLAIN"))
    shown = millpond("check", streams.file(source, lake.output(session_token=WRONG))).stdout
    assert shown.count("<secret>") == 3
    assert servers.password not in shown
    assert WRONG not in shown
