"""Writes records with confluent-kafka's serializers, and prints them with the schemas that those registered.

    pip install 'confluent-kafka[avro,protobuf,json]' grpcio-tools
    python serialize.py > serialized.json

With a registry's URL as its argument, it registers there, and leaves out the records that need GUIDs.
"""
import base64
import decimal
import json
import os
import sys
import tempfile

import google.type.money_pb2
import grpc_tools.protoc
from confluent_kafka import schema_registry as sr
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

url = sys.argv[1] if len(sys.argv) > 1 else "mock://"
registry = sr.SchemaRegistryClient.new_client({"url": url})
records = []


def text(data):
    return base64.b64encode(data).decode()


def write(name, topic, serializer, value, decoded, part="value", strategy="topic_name"):
    context = SerializationContext(topic, part, [])
    data = serializer(value, context)
    headers = {key: text(header) for key, header in context.headers}
    records.append(dict(name=name, topic=topic, part=part, strategy=strategy, data=text(data), headers=headers, decoded=decoded))


def refer(name, subject, schema):
    registry.register_schema(subject, schema)
    return sr.SchemaReference(name, subject, 1)


def write_each_way(kind, make, value, decoded):
    by_topic = {"subject.name.strategy": sr.topic_subject_name_strategy}
    write(kind, kind, make(by_topic), value, decoded)
    write(kind + " key", kind, make(by_topic), value, decoded, part="key")
    write(kind + " by record", kind + "-r", make({"subject.name.strategy": sr.record_subject_name_strategy}), value, decoded, strategy="record_name")
    write(kind + " by topic and record", kind + "-tr", make({"subject.name.strategy": sr.topic_record_subject_name_strategy}), value, decoded,
          strategy="topic_record_name")
    if url == "mock://":
        write(kind + " header", kind, make({**by_topic, "schema.id.serializer": sr.header_schema_id_serializer}), value, decoded)


def record(name, **fields):
    return {"type": "record", "name": name, "namespace": "avro.pay", "fields": [{"name": n, "type": t} for n, t in fields.items()]}


card = refer("avro.pay.Card", "avro-card", sr.Schema(json.dumps(record("Card", number="string")), "AVRO"))
payment = sr.Schema(json.dumps(record(
    "Payment", id="string", serial="long", token="bytes", rate="float", paid="boolean", note=["null", "string"],
    amount={"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    state={"type": "enum", "name": "State", "symbols": ["NEW", "SETTLED"]},
    card=["null", "avro.pay.Card", record("Wallet", number="string")],
    counts={"type": "map", "values": {"type": "array", "items": ["int", "double", "string"]}},
)), "AVRO", [card])
same = dict(id="p-1", rate=1.5, paid=True, note="für \"dich\"\n", state="SETTLED")
write_each_way(
    "avro", lambda conf: AvroSerializer(registry, payment, conf=conf),
    dict(same, serial=2**63 - 1, token=b"\x00\xff", amount=decimal.Decimal("-12.30"), card=("avro.pay.Card", {"number": "4111111111111111"}),
         counts={"a": [1, 2.5, "x"]}),
    dict(same, serial=str(2**63 - 1), token="AP8=", amount="-12.30", card={"@type": "avro.pay.Card", "number": "4111111111111111"},
         counts={"a": [1, {"@type": "double", "@value": 2.5}, "x"]}))
write("avro string", "avro-s", AvroSerializer(registry, '"string"', conf={"subject.name.strategy": sr.topic_subject_name_strategy}), "k-1", "k-1", part="key")
write("avro bytes", "avro-b", AvroSerializer(registry, '"bytes"', conf={"subject.name.strategy": sr.topic_subject_name_strategy}), b"\x00\xff", "AP8=")

card = refer("card.json", "json-card", sr.Schema(json.dumps({"type": "object", "required": ["number"]}), "JSON"))
payment = sr.Schema(json.dumps({
    "title": "JSONPayment", "type": "object", "required": ["id"],
    "properties": {"id": {"type": "string", "pattern": "^(?!x)"}, "at": {"type": "string", "format": "date-time"}, "card": {"$ref": "card.json"}},
}), "JSON", [card])
value = {"id": "p-1", "serial": 2**63 - 1, "at": "2026-03-01 14:00", "card": {"number": "4111111111111111"}}
write_each_way("json", lambda conf: JSONSerializer(payment, registry, conf=conf), value, value)

with tempfile.TemporaryDirectory() as folder:
    here = os.path.dirname(os.path.abspath(__file__))
    includes = [here, os.path.join(os.path.dirname(grpc_tools.protoc.__file__), "_proto"), google.type.money_pb2.__file__.split("/google/type/")[0]]
    assert grpc_tools.protoc.main(["protoc", *("-I" + path for path in includes), "--python_out=" + folder, "card.proto", "payment.proto"]) == 0
    sys.path.append(folder)
    import payment_pb2
same = dict(id="p-1", card={"number": "4111111111111111", "holder_name": "Ann"}, state="SETTLED", rates=[0.1, 2], counts={"a": 1}, account=-7,
            fee={"currency_code": "EUR", "units": 1, "nanos": 0})
write_each_way(
    "protobuf", lambda conf: ProtobufSerializer(payment_pb2.Payment, registry, conf),
    payment_pb2.Payment(**same, amount=-2**63, serial=2**64 - 1, token=b"\x00\xff", at={"seconds": 1772373600}),
    dict(same, amount=str(-2**63), serial=str(2**64 - 1), token="AP8=", at="2026-03-01T14:00:00Z"))
write_each_way("protobuf-nested", lambda conf: ProtobufSerializer(payment_pb2.Refund.Reason, registry, conf), payment_pb2.Refund.Reason(text="late"), {"text": "late"})

schemas = []
for subject in sorted(registry.get_subjects()):
    found = registry.get_latest_version(subject)
    schemas.append(dict(found.schema.to_dict(), subject=subject, id=found.schema_id, guid=found.guid, version=found.version))
print('{"schemas": [\n' + ",\n".join(map(json.dumps, schemas)) + '\n], "records": [\n' + ",\n".join(map(json.dumps, records)) + "\n]}")
