"""Kafka, filter and reshape, Kafka: against a hand-written aiokafka loop, on Apache Kafka on loopback.

Needs Java and Maven, like the tests. An argument sets the number of records.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from benchmarks.harness import STREAMPROC, Command, Usage, in_turn, machine, measure, report, usage_of
from benchmarks.orders import COUNT, RESHAPE, write_orders

PARTITIONS = 4

BY_HAND = """
import asyncio, sys
import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

async def main(address, source, target, left, with_headers):
    consumer = AIOKafkaConsumer(
        source, bootstrap_servers=address, group_id=target, auto_offset_reset="earliest", enable_auto_commit=False
    )
    producer = AIOKafkaProducer(bootstrap_servers=address, max_batch_size=1_000_000)
    async with consumer, producer:
        while left:
            sent = []
            for place, records in (await consumer.getmany(timeout_ms=1000)).items():
                left -= len(records)
                batch, high = producer.create_batch(), consumer.highwater(place)
                for record in records:
                    order = orjson.loads(record.value)
                    if order["status"] == "cancelled" or order["amount"] < 10:
                        continue
                    customer = order["customer"]
                    value = orjson.dumps({
                        "id": order["id"],
                        "customer": customer["name"],
                        "country": customer["address"]["country"],
                        "amount": order["amount"],
                        "items": len(order["items"]),
                    })
                    headers = [
                        ("kafka_key", record.key or b""),
                        ("kafka_topic", record.topic.encode()),
                        ("kafka_partition", b"%d" % record.partition),
                        ("kafka_offset", b"%d" % record.offset),
                        ("kafka_lag", b"%d" % (high - record.offset - 1)),
                        ("kafka_timestamp_unix", b"%d" % (record.timestamp // 1000)),
                        ("kafka_timestamp_unix_ms", b"%d" % record.timestamp),
                        ("kafka_tombstone_message", b"true" if record.value is None else b"false"),
                    ] if with_headers else []
                    while batch.append(key=None, value=value, timestamp=None, headers=headers) is None:
                        sent.append(await producer.send_batch(batch, target, partition=place.partition))
                        batch = producer.create_batch()
                sent.append(await producer.send_batch(batch, target, partition=place.partition))
            await asyncio.gather(*sent)
            await consumer.commit()

asyncio.run(main(*sys.argv[1:4], int(sys.argv[4]), sys.argv[5] == "True"))
"""


class Bench:
    def __init__(self, kafka: Any, folder: Path, count: int) -> None:
        self._kafka = kafka
        self._folder = folder
        self._count = count
        write_orders(folder / "in.jsonl", count)
        self._source = self._filled(1)

    def throughput(self, with_headers: bool) -> None:
        kafka, sizes = self._kafka, set()

        def run(command: Callable[[str, bool], Command]) -> Usage:
            target = kafka.topic(PARTITIONS)
            usage = measure(command(target, with_headers), self._folder)
            sizes.add(kafka.size(target))
            kafka.admin.delete_topics([target])[target].result(30)
            return usage

        contenders = {"streamproc": self._ours, "aiokafka loop": self._by_hand}
        results = in_turn({name: partial(run, command) for name, command in contenders.items()}, rounds=3)
        if len(sizes) != 1:
            raise SystemExit(f"the contenders wrote different numbers of records: {sizes}")
        report(f"Kafka to Kafka, {'metadata as headers' if with_headers else 'no headers'}", results)

    def memory(self) -> None:
        larger = self._filled(5)
        print("\n### Peak memory\n\n| Topic | Peak MB |\n|---|--:|")
        cases = ("Once", self._source, 0), ("Five times", larger, 0), ("Five times, output stalled 10 s", larger, 10)
        for name, topic, stall in cases:
            command = self._streamproc(topic, f"{topic}-{stall}", {"stdout": {}})
            began = time.perf_counter()
            with subprocess.Popen(command, cwd=self._folder, stdout=subprocess.PIPE) as process:
                time.sleep(stall)
                while process.stdout and process.stdout.read(1 << 20):
                    pass
                print(f"| {name} | {usage_of(process, began).peak_mb:.0f} |", flush=True)

    def _filled(self, copies: int) -> str:
        # Through a child: on Linux, the peak memory of this process would count for each one that it starts.
        topic: str = self._kafka.topic(PARTITIONS)
        input = {"sequence": {"inputs": [{"file": {"paths": ["in.jsonl"]}}] * copies}}
        output = {"kafka": {"addresses": [self._kafka.address], "topic": topic, "metadata": {"exclude_prefixes": [""]}}}
        measure(self._command({"input": input, "output": output}), self._folder)
        return topic

    def _by_hand(self, target: str, with_headers: bool) -> Command:
        arguments = self._kafka.address, self._source, target, self._count, with_headers
        return [sys.executable, "-c", BY_HAND, *map(str, arguments)]

    def _ours(self, target: str, with_headers: bool) -> Command:
        metadata = {"exclude_prefixes": [] if with_headers else [""]}
        output = {"kafka": {"addresses": [self._kafka.address], "topic": target, "metadata": metadata}}
        return self._streamproc(self._source, target, output)

    def _streamproc(self, topic: str, group: str, output: Any) -> Command:
        input = {"addresses": [self._kafka.address], "topics": [topic], "consumer_group": group, "stop_at_end": True}
        pipeline = {"processors": [{"mapping": RESHAPE}]}
        return self._command({"input": {"kafka": input}, "pipeline": pipeline, "output": output})

    def _command(self, config: Any) -> Command:
        (self._folder / "config.yaml").write_bytes(orjson.dumps(config))
        return [*STREAMPROC, "-c", "config.yaml"]


if __name__ == "__main__":
    print(machine())
    # Imported by name, because the tests have no type annotations.
    with import_module("tests.support.kafka").running_kafka(heap="1g") as broker, TemporaryDirectory() as name:
        bench = Bench(broker, Path(name), int(sys.argv[1]) if sys.argv[1:] else COUNT)
        bench.throughput(with_headers=False)
        bench.throughput(with_headers=True)
        bench.memory()
