"""One generated shop, to be written in the shapes of other systems' exports."""

import json
import random
from datetime import datetime, timedelta
from types import SimpleNamespace

import pandas as pd

from recsys.config.loading import load_config
from recsys.proposal import propose_config


def order_lines(customers=40, items=300, repeats=False, seed=0):
    """In order of time. Every tenth order is refunded, and every seventh is a guest's."""
    rng, lines = random.Random(seed), []
    stock = {user: rng.sample(range(1, items), 20) for user in range(1, customers + 1)}
    for order, user in enumerate(rng.sample(list(stock) * 5, 5 * customers), 1001):
        at = datetime(2023, 1, 1) + timedelta(seconds=(order - 1000) * (10**7 // (5 * customers)))
        size = rng.randint(1, 3)
        basket = rng.sample(stock[user][:5], size) if repeats else stock[user][-size:]
        del stock[user][-size:]
        for position, item in enumerate(basket):
            line = SimpleNamespace(n=len(lines) + 1, order=order, user=user, item=item, at=at)
            line.first, line.refunded, line.guest = not position, not order % 10, not order % 7
            line.qty, line.stars = rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 2, 3, 4, 4, 5, 5])
            line.epoch = int((at - datetime(1970, 1, 1)).total_seconds())
            line.mail, line.sku, line.price = f"k{user}@example.com", f"A-{item}", item % 40 + 0.99
            line.step = rng.choice([0, 0, 0, 0, 1, 1, 2])
            lines.append(line)
    return lines


def table(header, row, lines=None):
    return pd.DataFrame(map(row, lines or order_lines()), columns=header.split(","), dtype=object)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def orders(lines=None):
    grouped = {}
    for line in lines or order_lines():
        grouped.setdefault(line.order, []).append(line)
    return [(each[0], each) for each in grouped.values()]


def proposed(path, *overrides):
    """The config that `init` writes, as the other commands load it."""
    conf = path.parent / "proposed.yaml"
    conf.write_text(str(propose_config(path, overrides)), encoding="utf-8")
    return load_config(conf)
