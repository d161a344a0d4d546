"""Changes to the JSON on an input's first line. Changing its bytes would mostly give what is not JSON."""

import json
import random

NUMBERS = [-1, 0, 1, 2, 3, 64, 1000, 1 << 20, 1 << 31, 1 << 40, (1 << 63) - 1, 1 << 63, 1 << 64, -(1 << 40), 10**30]
OTHERS = [None, True, False, 0.5, float("nan"), float("inf"), "", "a", "\ud800", [], {}, [None, 0], [[]], {"a": 1}]


def mutated_json(data, seed):
    """`data` with one value changed, or None if it does not start with JSON."""
    text, separator, rest = data.partition(b"\n")
    rng = random.Random(seed)
    try:
        root = [json.loads(text)]
        slots = list(_slots(root))
    except (ValueError, RecursionError):
        return None
    holder, key = rng.choice(slots)
    value, (other_holder, other_key) = holder[key], rng.choice(slots)
    other = json.loads(json.dumps(other_holder[other_key]))
    choices = [other, rng.choice(NUMBERS), rng.choice(OTHERS), [value]]
    if isinstance(value, int):
        choices += [value + rng.randint(-9, 9), value + rng.choice([-1, 1]), rng.choice(NUMBERS), rng.randrange(50)]
    elif isinstance(value, list) and value:
        at = rng.randrange(len(value))
        choices += [
            value[:at] + value[at + 1 :],
            value[: at + 1] + value[at:],
            [*value, other],
            value[at],
        ]
    elif isinstance(value, dict) and value:
        dropped = rng.choice(list(value))
        choices += [{name: part for name, part in value.items() if name != dropped}]
    holder[key] = rng.choice(choices)
    return json.dumps(root[0], separators=(",", ":")).encode() + separator + rest


def _slots(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _slots(value)
