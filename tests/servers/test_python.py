"""desflow's Kafka provider, on its own engine and as Millpond's Kafka sink."""

import time

from desflow import DynamicRealtimeEnvironment, KafkaEgress

from millpond.desflow import Environment

EVENTS = 300


def test_the_topics_get_the_same_keys_and_messages_on_both_engines(servers):
    def model(env):
        for n in range(EVENTS):
            yield env.timeout(0.37)
            env.publish_event(f"order-{n % 7}", {"n": n, "note": None, "__table__": "x"}, "pack", n)
            env.publish_telemetry("packers.queue", n / 4)

    found, start = [], None
    for environment in (DynamicRealtimeEnvironment, Environment):
        topics = servers.topic(), servers.topic()
        env = environment(factor=0, logical_start_time=start)
        start = env.start_datetime
        env.setup_egress([KafkaEgress(servers.broker, topics[0].name, topics[1].name)], batch_size=50)
        env.run(env.process(model(env)))
        env.teardown()
        # desflow's teardown does not wait for its producer's last messages.
        deadline = time.monotonic() + 60
        while any(len(topic.read()) < EVENTS for topic in topics):
            assert environment is not Environment and time.monotonic() < deadline
        found.append([[(message.key(), message.value()) for message in topic.read()] for topic in topics])
    assert found[0] == found[1]
    # If desflow's provider had run instead of Millpond's sink, there would be one egress, with no bytes.
    assert [(line.delivered, line.bytes > 0) for line in env.pipeline.stats().egress] == [(EVENTS, True)] * 2
