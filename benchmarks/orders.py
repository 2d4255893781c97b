"""The data of the file benchmarks: nested JSON orders, the same on every run."""

import random
from pathlib import Path

import orjson

COUNT = 400_000

RESHAPE = """
root = if this.status == "cancelled" || this.amount < 10 { deleted() } else {
  {
    "id": this.id,
    "customer": this.customer.name,
    "country": this.customer.address.country,
    "amount": this.amount,
    "items": this.items.length()
  }
}
"""

RESHAPE_BY_HAND = """
import orjson

with open("in.jsonl", "rb") as source, open("out.jsonl", "wb") as target:
    for line in source:
        order = orjson.loads(line)
        if order["status"] == "cancelled" or order["amount"] < 10:
            continue
        customer = order["customer"]
        result = {
            "id": order["id"],
            "customer": customer["name"],
            "country": customer["address"]["country"],
            "amount": order["amount"],
            "items": len(order["items"]),
        }
        target.write(orjson.dumps(result, option=orjson.OPT_APPEND_NEWLINE))
"""


def write_orders(path: Path, count: int = COUNT) -> None:
    chance = random.Random(1)
    with path.open("wb") as file:
        for number in range(count):
            customer = chance.randrange(5000)
            order = {
                "id": number,
                "time": f"2027-01-04T{number // 3600 % 24:02}:{number // 60 % 60:02}:{number % 60:02}Z",
                "status": chance.choice(["paid", "paid", "paid", "shipped", "cancelled"]),
                "amount": chance.randrange(100, 20_000) / 100,
                "customer": {
                    "name": f"customer-{customer}",
                    "email": f"customer-{customer}@example.com",
                    "address": {"country": chance.choice(["DE", "FR", "JP", "US"]), "zip": f"{customer:05}"},
                },
                "items": [
                    {"sku": f"sku-{chance.randrange(900)}", "quantity": chance.randint(1, 5)}
                    for _ in range(chance.randint(1, 3))
                ],
            }
            file.write(orjson.dumps(order, option=orjson.OPT_APPEND_NEWLINE))
