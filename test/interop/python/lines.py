"""The text that the tests exchange with both Python clients."""

import sys
from collections.abc import Iterator

Record = tuple[bytes | None, bytes | None]


def requests() -> Iterator[tuple[str, list[Record]]]:
    def decode(field: str) -> bytes | None:
        return None if field == "NULL" else field.encode()

    for line in sys.stdin:
        codec, *records = line.split()
        yield codec, [(decode(key), decode(value)) for key, value in (record.split(":") for record in records)]


def record_line(key: bytes | None, value: bytes | None, headers: list[tuple[str, bytes]]) -> str:
    def encode(field: bytes | None) -> str:
        return "NULL" if field is None else field.decode()

    return f"{encode(key)}:{encode(value)} " + ",".join(f"{name}={encode(text)}" for name, text in headers)
