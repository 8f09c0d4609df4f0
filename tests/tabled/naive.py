"""A table in a dictionary, written from the comments in Google's .proto files.

A cell is (family, qualifier, timestamp, value, label). Requests are the dictionaries that the client takes.
"""

import re

# Timestamps are either in 1970 or in 2100, and so always older or younger than this.
AGE = {"max_age": {"seconds": 86400}}
FUTURE = 4_102_444_800_000_000
FAMILIES = {
    "all": {},
    "two": {"max_num_versions": 2},
    "any": {"union": {"rules": [{"max_num_versions": 3}, AGE]}},
    "both": {"intersection": {"rules": [{"max_num_versions": 1}, AGE]}},
}
KEEPS = {
    "all": lambda rank, old: True,
    "sum": lambda rank, old: True,
    "two": lambda rank, old: rank < 2,
    "any": lambda rank, old: rank < 3 and not old,
    "both": lambda rank, old: rank < 1 or not old,
}


def order(cell):
    return cell[0], cell[1], -cell[2]


def rank(cells, at):
    return sum(other[:2] == cells[at][:2] for other in cells[:at])


def within(value, bounds, what):
    return (
        value >= bounds.get(f"start_{what}_closed", value)
        and value <= bounds.get(f"end_{what}_closed", value)
        and (f"start_{what}_open" not in bounds or value > bounds[f"start_{what}_open"])
        and (f"end_{what}_open" not in bounds or value < bounds[f"end_{what}_open"])
    )


def in_time(cell, times):
    return times.get("start_timestamp_micros", 0) <= cell[2] < (times.get("end_timestamp_micros") or 2**63)


def matches(pattern, text):
    return re.fullmatch(pattern.replace(rb"\C", rb"[\x00-\xff]"), text)


def apply(row_filter, key, cells, sunk):
    for kind, how in row_filter.items():
        if kind == "chain":
            for part in how["filters"]:
                cells = apply(part, key, cells, sunk)
        elif kind == "interleave":
            cells = sorted(
                (cell for part in how["filters"] for cell in apply(part, key, cells, sunk)), key=order
            )
        elif kind == "condition":
            branch = "true_filter" if apply(how["predicate_filter"], key, cells, sunk) else "false_filter"
            cells = apply(how.get(branch, {"block_all_filter": True}), key, cells, sunk)
        elif kind == "sink":
            sunk += cells
            cells = []
        elif kind == "strip_value_transformer":
            cells = [(*cell[:3], b"", cell[4]) for cell in cells]
        elif kind == "apply_label_transformer":
            cells = [(*cell[:4], how) for cell in cells]
        else:
            cells = [cell for at, cell in enumerate(cells) if passes(kind, how, key, cells, at)]
    return cells


def passes(kind, how, key, cells, at):
    family, qualifier, _, value, _ = cells[at]
    return {
        "pass_all_filter": lambda: True,
        "block_all_filter": lambda: False,
        "row_key_regex_filter": lambda: matches(how, key),
        "family_name_regex_filter": lambda: re.fullmatch(how, family),
        "column_qualifier_regex_filter": lambda: matches(how, qualifier),
        "value_regex_filter": lambda: matches(how, value),
        "column_range_filter": lambda: family == how["family_name"] and within(qualifier, how, "qualifier"),
        "value_range_filter": lambda: within(value, how, "value"),
        "timestamp_range_filter": lambda: in_time(cells[at], how),
        "cells_per_row_offset_filter": lambda: at >= how,
        "cells_per_row_limit_filter": lambda: at < how,
        "cells_per_column_limit_filter": lambda: rank(cells, at) < how,
    }[kind]()


class Table:
    def __init__(self):
        self.rows = {}

    def mutate(self, key, mutations):
        cells = self.rows.get(key, [])
        for mutation in mutations:
            [(kind, how)] = mutation.items()
            if kind == "set_cell":
                place = how["family_name"], how["column_qualifier"], how["timestamp_micros"]
                cells = [cell for cell in cells if cell[:3] != place] + [(*place, how["value"], "")]
            elif kind == "add_to_cell":
                place = "sum", how["column_qualifier"]["raw_value"], how["timestamp"]["raw_timestamp_micros"]
                total = how["input"]["int_value"] + sum(
                    int.from_bytes(it[3], "big") for it in cells if it[:3] == place
                )
                cells = [cell for cell in cells if cell[:3] != place] + [
                    (*place, total.to_bytes(8, "big"), "")
                ]
            elif kind == "delete_from_column":
                column = how["family_name"], how["column_qualifier"]
                cells = [cell for cell in cells if cell[:2] != column or not in_time(cell, how["time_range"])]
            else:
                cells = [cell for cell in cells if cell[0] != how.get("family_name", cell[0])]
            cells.sort(key=order)
            cells = [
                cell for at, cell in enumerate(cells) if KEEPS[cell[0]](rank(cells, at), cell[2] < FUTURE)
            ]
        self.rows[key] = cells

    def filtered(self, key, row_filter):
        sunk = []
        return sorted(apply(row_filter, key, self.rows.get(key, []), sunk) + sunk, key=order)

    def read(self, request):
        keys, ranges = request["rows"]["row_keys"], request["rows"]["row_ranges"]
        chosen = [
            key
            for key in self.rows
            if not (keys or ranges) or key in keys or any(within(key, it, "key") for it in ranges)
        ]
        rows = [
            (key, self.filtered(key, request["filter"]))
            for key in sorted(chosen, reverse=request["reversed"])
        ]
        return [row for row in rows if row[1]][: request["rows_limit"] or None]
