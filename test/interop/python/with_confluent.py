"""Drives confluent-kafka (librdkafka) with its defaults. program_test.go describes the commands."""

import functools
import sys
import threading

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

from lines import offers, print_outcome, record_line, requests


def produce(bootstrap: str, topic: str) -> None:
    @functools.cache
    def producer(codec: str) -> Producer:
        return Producer({"bootstrap.servers": bootstrap, "compression.type": codec})

    errors: list[KafkaError] = []

    def delivered(error: KafkaError | None, _: Message) -> None:
        if error:
            errors.append(error)

    for codec, records in requests():
        for key, value in records:
            producer(codec).produce(topic, key=key, value=value, headers={"origin": b"interop"}, on_delivery=delivered)
        producer(codec).flush()
        if errors:
            raise KafkaException(errors[0])
        print("sent", flush=True)


def offer() -> None:
    def poll(producer: Producer) -> None:
        while True:
            producer.poll(1)

    def delivered(error: KafkaError | None, message: Message) -> None:
        print_outcome(message.topic(), message.value().decode(), error)

    producers: dict[str, Producer] = {}
    for bootstrap, topic, settings, values in offers():
        if topic not in producers:
            producers[topic] = Producer({"bootstrap.servers": bootstrap, **settings})
            threading.Thread(target=poll, args=[producers[topic]], daemon=True).start()
        for value in values:
            producers[topic].produce(topic, value=value, on_delivery=delivered)


def consume(bootstrap: str, topic: str, group: str, count: str, protocol: str) -> None:
    consumer = Consumer(
        {"bootstrap.servers": bootstrap, "group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([topic])
    for _ in range(int(count)):
        message = consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        print(record_line(message.key(), message.value(), message.headers()))
    consumer.close()


def follow(bootstrap: str, topic: str, group: str, protocol: str, instance: str) -> None:
    static = {"group.instance.id": instance} if instance else {}
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": group, "group.protocol": protocol, **static})
    consumer.subscribe([topic])
    while True:
        message = consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        print(message.key().decode(), flush=True)


def transact(bootstrap: str, topic: str) -> None:
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": topic})
    producer.init_transactions()
    for line in map(str.strip, sys.stdin):
        try:
            if line == "begin":
                producer.begin_transaction()
            elif line == "commit":
                producer.commit_transaction()
            else:
                producer.produce(topic, value=line)
                producer.flush()
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            producer.abort_transaction()
            print("aborted")
        print("done", flush=True)


{"produce": produce, "offer": offer, "consume": consume, "follow": follow, "transact": transact}[sys.argv[1]](*sys.argv[2:])
