"""The demo's generated shop. People click on what suits their taste, which LR cannot see."""

from pathlib import Path

import numpy as np

from linrank.runtime import pl

_GOODS = {
    "kitchen": ["kettle", "skillet", "teapot"],
    "garden": ["trowel", "planter", "hose"],
    "outdoors": ["tent", "lantern", "rucksack"],
    "music": ["ukulele", "turntable", "metronome"],
    "office": ["notebook", "lamp", "stapler"],
    "games": ["puzzle", "chess set", "kite"],
}
_STYLES = ["classic", "compact", "deluxe", "handmade", "recycled"]
_USERS, _ITEMS, _ROWS = 500, 200, 40_000


def write_shop(folder: Path) -> dict[str, Path]:
    """Write the log and its two side tables, and return their paths."""
    random = np.random.default_rng(0)
    departments = list(_GOODS)
    department = random.integers(len(departments), size=_ITEMS)
    styles = [random.choice(_STYLES, random.integers(1, 3), replace=False) for _ in department]
    price = np.round(random.lognormal(3, 0.7, _ITEMS), 2)
    age = random.integers(18, 75, _USERS)

    taste = random.normal(size=(_USERS, len(departments)))
    taste += np.outer((age - 45) / 20, random.normal(size=len(departments)))
    user, item = random.integers(_USERS, size=_ROWS), random.integers(_ITEMS, size=_ROWS)
    on_phone = random.random(_ROWS) < 0.6
    appeal = random.normal(0, 0.5, _ITEMS) - 0.4 * np.log(price)
    score = taste[user, department[item]] + appeal[item] - 0.3 * on_phone
    seconds = np.sort(random.integers(28 * 86400, size=_ROWS))

    tables = {
        "users": {
            "user_id": [f"u{number}" for number in range(_USERS)],
            "age": age,
            "region": random.choice(["north", "south", "east", "west"], _USERS),
        },
        "items": {
            "item_id": [f"i{number}" for number in range(_ITEMS)],
            "title": [
                f"{style[0].title()} {random.choice(_GOODS[departments[each]])} no. {number}"
                for number, (style, each) in enumerate(zip(styles, department, strict=True))
            ],
            "department": [departments[each] for each in department],
            "styles": ["|".join(style) for style in styles],
            "price": price,
        },
        "log": {
            "time": (np.datetime64("2026-03-01T00:00:00") + seconds).astype(str),
            "user_id": [f"u{number}" for number in user],
            "item_id": [f"i{number}" for number in item],
            "device": np.where(on_phone, "phone", "laptop"),
            "click": (random.random(_ROWS) < 1 / (1 + np.exp(-score))).astype(int),
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"generated-{name}.csv" for name in tables}
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(paths[name])
    return paths
