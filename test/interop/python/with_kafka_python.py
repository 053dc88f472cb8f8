"""Drives kafka-python with its defaults. program_test.go describes the commands."""

import functools
import itertools
import sys

from kafka import KafkaConsumer, KafkaProducer

from lines import offers, print_outcome, record_line, requests


def produce(bootstrap: str, topic: str) -> None:
    @functools.cache
    def producer(codec: str) -> KafkaProducer:
        return KafkaProducer(bootstrap_servers=bootstrap, compression_type=None if codec == "none" else codec)

    for codec, records in requests():
        headers = [("origin", b"interop")]
        for future in [producer(codec).send(topic, key=key, value=value, headers=headers) for key, value in records]:
            future.get()
        print("sent", flush=True)


def offer() -> None:
    producers: dict[str, KafkaProducer] = {}
    for bootstrap, topic, settings, values in offers():
        if topic not in producers:
            producers[topic] = KafkaProducer(bootstrap_servers=bootstrap, **settings)
        for value in values:
            report = functools.partial(print_outcome, topic, value)
            future = producers[topic].send(topic, value=value.encode())
            future.add_callback(lambda _, report=report: report(None))
            future.add_errback(report)


def consume(bootstrap: str, topic: str, group: str, count: str, _protocol: str) -> None:
    consumer = KafkaConsumer(topic, bootstrap_servers=bootstrap, group_id=group, auto_offset_reset="earliest")
    for message in itertools.islice(consumer, int(count)):
        print(record_line(message.key, message.value, message.headers))
    consumer.commit()
    consumer.close()


def follow(bootstrap: str, topic: str, group: str, _protocol: str, _instance: str) -> None:
    for message in KafkaConsumer(topic, bootstrap_servers=bootstrap, group_id=group):
        print(message.key.decode(), flush=True)


{"produce": produce, "offer": offer, "consume": consume, "follow": follow}[sys.argv[1]](*sys.argv[2:])
