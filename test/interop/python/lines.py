"""The text that the tests exchange with both Python clients."""

import json
import os
import sys
from collections.abc import Iterator

Record = tuple[bytes | None, bytes | None]


def requests() -> Iterator[tuple[str, list[Record]]]:
    def decode(field: str) -> bytes | None:
        return None if field == "NULL" else field.encode()

    for line in sys.stdin:
        codec, *records = line.split()
        yield codec, [(decode(key), decode(value)) for key, value in (record.split(":") for record in records)]


def offers() -> Iterator[tuple[str, str, dict[str, int | bool], list[str]]]:
    for line in sys.stdin:
        bootstrap, topic, settings, *values = line.rstrip("\n").split(" ")
        pairs = (setting.split("=") for setting in settings.split(",") if setting)
        yield bootstrap, topic, {name: json.loads(value) for name, value in pairs}, values


def print_outcome(topic: str, value: str, error: object) -> None:
    outcome = "ok" if error is None else f"failed {error!r}"
    os.write(sys.stdout.fileno(), f"{topic} {value} {outcome}\n".encode())  # one write, since threads call this


def record_line(key: bytes | None, value: bytes | None, headers: list[tuple[str, bytes]]) -> str:
    def encode(field: bytes | None) -> str:
        return "NULL" if field is None else field.decode()

    return f"{encode(key)}:{encode(value)} " + ",".join(f"{name}={encode(text)}" for name, text in headers)
