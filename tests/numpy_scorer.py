"""A scorer that follows docs/model-format.md, with NumPy and nothing of linrank's."""

import json
import math
import re
import zlib
from collections import Counter
from itertools import combinations, pairwise, product
from pathlib import Path
from unicodedata import ucd_3_2_0

import numpy as np


def load(path):
    content = Path(path).read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    index, body = json.loads(content[8:end]), content[end:]
    header = json.loads(index.pop("__metadata__")["linrank"])
    arrays = {name: body[slice(*index[name]["data_offsets"])] for name in sorted(index)}
    checksum = zlib.crc32(b"".join([header["model"].encode(), *arrays.values()]))
    if header["version"] not in (1, 2) or header["checksum"] != checksum:
        raise ValueError("another version, or damaged")

    def restore(part):
        match part.get("type"):
            case "array":
                return np.frombuffer(arrays[part["name"]], part["dtype"]).reshape(part["shape"])
            case "map":
                return part["items"]
            case "vocabulary":
                return [part["data"][a:b].tobytes().decode() for a, b in pairwise(part["offsets"])]
        return part

    return json.loads(header["model"], object_hook=restore)


def normalise(value):
    text = ("" if value is None else str(value)).strip("".join(map(chr, range(0x21))))
    if re.fullmatch(r"-?[0-9]+\.0+", text):
        return text.partition(".")[0]
    return text.lower() if re.fullmatch("true|false", text, re.IGNORECASE | re.ASCII) else text


def letter(c):
    if "\u0300" <= c <= "\u036f":
        return ""
    if "\u3400" <= c <= "\u9fff" or "\uac00" <= c <= "\ud7a3":
        return c
    if c > "\uffff" or ucd_3_2_0.category(c)[0] not in ("LNM" if c < "\u2000" else "LN"):
        return " "
    if "\ua000" <= c < "\uf900":
        return " "
    parts = re.sub("[\u0300-\u036f]", "", ucd_3_2_0.normalize("NFKD", c))
    plain = ucd_3_2_0.normalize("NFC", parts).lower()
    return plain if len(plain) == 1 and plain <= "\uffff" else c


def words(text):
    text, unspaced = "".join(map(letter, text)), "\u0e00-\u0eff\u3040-\ud7ff"
    pairs = re.findall(f"(?=([{unspaced}]{{2}}))", text)
    return re.findall(f"[{unspaced}]|[^ {unspaced}]+", text) + pairs


def weighted_tags(items):
    pairs = (item.rsplit(":", 1) if ":" in item else (item, 1) for item in items or [])
    pairs = [(normalise(tag.strip('"')), float(weight)) for tag, weight in pairs]
    return [(tag, weight) for tag, weight in pairs if tag and weight] or [("", 1)]


def vector_slots(field, vector):
    axes = np.eye(len(field["mean"])) if field["axes"] is None else field["axes"]
    if vector is None or np.isnan(vector[0]):
        return 1 + axes.shape[1], {0: 1}
    values = (np.float32(vector) - field["mean"]) * field["scales"] @ axes
    return 1 + len(values), dict(enumerate(values.clip(-field["limit"], field["limit"]), 1))


def stored_cell(column, row):
    if column["type"] == "lists":
        return [stored_cell(column["items"], n) for n in range(*column["offsets"][row : row + 2])]
    if column["type"] == "weighted lists":
        tags = stored_cell(column | {"type": "lists"}, row)
        return list(map("{}:{}".format, tags, column["weights"][column["offsets"][row] :]))
    return column["values"][column["codes"][row] if "codes" in column else row]


def complete(model, row):
    for catalog in filter(None, (model["users"], model["items"])):
        ids, given = catalog["ids"], normalise(row[catalog["id_column"]])
        place = ids.index(given) if given in ids else len(ids)
        row = {name: stored_cell(c, place) for name, c in catalog["table"]["columns"].items()} | row
    return row


def slot_in(values, value):
    return list(values).index(value) + 1 if value in values else 0


def between_knots(knots, number):
    knots = knots[np.isfinite(knots)]
    if math.isnan(number):
        return 1 + len(knots), {0: 1}
    below, share = divmod(np.interp(number, knots, range(len(knots))), 1)
    return 1 + len(knots), {int(below) + 1: 1 - share} | ({int(below) + 2: share} if share else {})


def size_and_slots(field, row, earlier):
    """A field's size, and the row's slots in it with their values."""
    if field["type"] == "cross field":
        slots = Counter()
        for (a, x), (b, y) in product(*(earlier[parent].items() for parent in field["parents"])):
            slots[slot_in(field["keys"], a * 2**32 + b)] += x * y
        return 1 + len(field["keys"]), slots
    if field["type"] == "rate field":
        (a,), (b,) = (earlier[parent] for parent in field["parents"])
        place = slot_in(field["keys"], a * 2**32 + b)
        rows, labels = field["sums"][place - 1]
        numbers, size, slots = (rows, (labels + field["prior"]) / (rows + 1)), 0, {}
        for number, knots in zip(numbers, field["knots"]["knots"], strict=True):
            own, shares = between_knots(knots, number)
            slots |= {size + slot: share for slot, share in shares.items() if place}
            size += own
        return size, slots
    value = row[field["column"]]
    if field["type"] == "category field":
        return 1 + len(field["values"]), {slot_in(field["values"], normalise(value)): 1}
    if field["type"] == "vector field":
        return vector_slots(field, value)
    if field["type"] == "weighted tags field":
        slots = Counter()
        for tag, weight in weighted_tags(value):
            slots[slot_in(field["values"], tag)] += weight
        length = max(1, math.hypot(*slots.values()))
        return 1 + len(field["values"]), {slot: x / length for slot, x in slots.items()}
    if field["type"] in ("tags field", "text field"):
        value = words(normalise(value)) if field["type"] == "text field" else value
        tags = list(filter(None, map(normalise, value or []))) or [""]
        slots = {slot_in(field["values"], tag) for tag in tags}
        return 1 + len(field["values"]), dict.fromkeys(slots, len(slots) ** -0.5)
    number = math.nan if value is None else float(value)
    if field["type"] == "number field":
        slot = 0 if math.isnan(number) else 1 + int(np.sum(field["edges"] <= number))
        return 2 + len(field["edges"]), {slot: 1}
    if field["type"] == "knot field":
        return between_knots(field["knots"][0], number)
    if field["type"] == "code field":
        return 1 + len(field["keys"]), {slot_in(field["keys"], number): 1}
    hours = number // 3600
    size, part = (25, hours % 24) if field["part"] == "hour" else (8, (hours // 24 + 3) % 7)
    return size, {1 + int(part) if math.isfinite(number) else 0: 1}


def features(model, row):
    """``row`` maps columns to values or, for an index encoding, lists (field, index, value)."""
    encoding = model["encoding"]
    if encoding["type"] == "index encoding":
        keyed = {i * 4096 + f if encoding["with_fields"] else i: x for f, i, x in row}
        return {i: keyed[key] for i, key in enumerate(encoding["keys"]) if key in keyed}
    row, earlier, found, start = complete(model, row), [], {}, 0
    for field in encoding["fields"]:
        size, slots = size_and_slots(field, row, earlier)
        earlier.append(slots)
        found |= {start + slot: value for slot, value in slots.items()}
        start += size
    return found


def field_vector(weights, i, g):
    fields, factors, d = weights["fields"], weights["factors"], np.arange(weights["rank"])
    blocks, width = fields.max() // 4 + 1, factors.shape[2]
    line = d // 4 * blocks + (fields[i] // 4 + g // 4) % blocks
    place = 16 * line + 4 * (g % 4) + d % 4
    return factors[place // width, i, place % width]


def pair(weights, i, j):
    if weights["kind"] == "fm":
        return np.sum(weights["factors"][i] * weights["factors"][j], axis=1)
    fields = weights["fields"]
    return field_vector(weights, i, fields[j]) @ field_vector(weights, j, fields[i])


def predict(model, row):
    weights, x = model["weights"], features(model, row)
    z = weights["bias"] + sum(weights["linear"][i] * value for i, value in x.items())
    if weights["kind"] != "lr":
        for i, j in combinations(x, 2):
            z += pair(weights, i, j) * x[i] * x[j]
    if model["target"]["task"] == "multiclass":
        return np.exp(z - np.logaddexp.reduce(z))
    return 1 / (1 + np.exp(-z[0])) if model["target"]["task"] == "binary" else z[0]
