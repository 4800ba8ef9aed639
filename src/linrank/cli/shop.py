"""The demo's generated shop. People see pages of items, and click on those near the top, those
that suit their taste, which LR cannot see, and those in fashion, which only history can."""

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
_USERS, _ITEMS, _REQUESTS, _PAGE = 300, 200, 8000, 6
_DAYS, _DAYS_ON_SALE = 28, 9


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
    request, position = np.divmod(np.arange(_REQUESTS * _PAGE), _PAGE)
    day = np.sort(random.uniform(0, _DAYS, _REQUESTS))
    launch = np.linspace(-_DAYS_ON_SALE, _DAYS, _ITEMS)
    is_on_sale = np.abs(day[:, None] - launch - _DAYS_ON_SALE / 2) < _DAYS_ON_SALE / 2
    item = np.argsort(random.random(is_on_sale.shape) - is_on_sale)[:, :_PAGE].ravel()
    user = random.integers(_USERS, size=_REQUESTS)[request]
    on_phone = (random.random(_REQUESTS) < 0.6)[request]
    appeal = random.normal(0, 0.8, _ITEMS) - 0.4 * np.log(price)
    fashion = np.sin(day[request] + random.uniform(0, 2 * np.pi, _ITEMS)[item])
    score = taste[user, department[item]] + appeal[item] + fashion - 0.3 * on_phone - 0.2 * position
    seconds = (day[request] * 86400).astype(int)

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
            "request_id": [f"r{number}" for number in request],
            "position": position + 1,
            "user_id": [f"u{number}" for number in user],
            "item_id": [f"i{number}" for number in item],
            "device": np.where(on_phone, "phone", "laptop"),
            "click": (random.random(len(score)) < 1 / (1 + np.exp(-score))).astype(int),
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"generated-{name}.csv" for name in tables}
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(paths[name])
    return paths
