"""Sends seeded random requests to tabled and to a naive model, through flushes, compactions, splits, merges and restarts.

Usage: model.py DIRECTORY SEED...
"""

import json
import os
import random
import signal
import subprocess
import sys
import time

import naive
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigtable

STEPS = 1200
QUALIFIERS = [b"", b"q", b"q\0", b"\xff\n"]
PATTERNS = [rb"\C*", rb".*", rb"q?", rb"[a-c]\C*", rb"\C*[0-4]", rb"\xff\C", rb"b\C+|q"]
FAMILIES = list(naive.FAMILIES)


class Server:
    def __init__(self, directory):
        self.command = ["tabled", "serve", directory, "--tablet-mb", "0.008", "--listen"]
        self.address = f"127.201.{os.getpid() >> 8 & 255}.{os.getpid() & 255}:0"
        self.start()

    def start(self):
        with open("tabled.log", "a") as log:
            self.process = subprocess.Popen(
                [*self.command, self.address], stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.address = self.process.stdout.readline().strip().removeprefix("http://")

    def restart(self, how):
        self.process.send_signal(how)
        assert self.process.wait() == (0 if how == signal.SIGTERM else -how)
        self.start()

    def hql(self, statement):
        command = ["tabled", "shell", "--json", "--endpoints", self.address, "-e", statement]
        return [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]


class Requests(random.Random):
    def key(self):
        return (
            self.choice([b"a", b"b", b"c", b"\xff"])
            + b"%d" % self.randrange(20)
            + self.choice([b"", b"", b"\0"])
        )

    def value(self):
        return bytes([self.choice(b"abcq\n\xff")]) * self.choice([0, 1, 60, 300]) + b"%d" % self.randrange(10)

    def time(self):
        return self.choice([0, naive.FUTURE]) + 1000 * self.randrange(4)

    def times(self):
        start, end = sorted([self.time(), self.time()])
        return {"start_timestamp_micros": start, "end_timestamp_micros": self.choice([end, end, 0])}

    def bounds(self, what, make):
        sides = zip(["start", "end"], sorted([make(), make()]), strict=True)
        return {
            f"{side}_{what}_{self.choice(['open', 'closed'])}": it
            for side, it in sides
            if it and self.random() < 0.8
        }

    def mutation(self):
        family, qualifier = self.choice(FAMILIES), self.choice(QUALIFIERS)
        column = {"family_name": family, "column_qualifier": qualifier}
        sum_cell = {
            "column_qualifier": {"raw_value": qualifier},
            "timestamp": {"raw_timestamp_micros": self.time()},
        }
        kinds = [
            {"set_cell": {**column, "timestamp_micros": self.time(), "value": self.value()}},
            {"add_to_cell": {"family_name": "sum", **sum_cell, "input": {"int_value": self.randrange(99)}}},
            {"delete_from_column": {**column, "time_range": self.times()}},
            {"delete_from_family": {"family_name": self.choice([*FAMILIES, "sum"])}},
            {"delete_from_row": {}},
        ]
        return self.choices(kinds, [30, 3, 6, 2, 1])[0]

    def mutations(self):
        return [self.mutation() for _ in range(self.randint(1, 6))]

    def leaf(self):
        columns = {
            "family_name": self.choice(FAMILIES),
            **self.bounds("qualifier", lambda: self.choice(QUALIFIERS)),
        }
        kinds = {
            "pass_all_filter": True,
            "block_all_filter": True,
            "row_key_regex_filter": self.choice(PATTERNS),
            "family_name_regex_filter": self.choice(["a.*", "two|sum", ".*o.*"]),
            "column_qualifier_regex_filter": self.choice(PATTERNS),
            "value_regex_filter": self.choice(PATTERNS),
            "column_range_filter": columns,
            "value_range_filter": self.bounds("value", self.value),
            "timestamp_range_filter": self.times(),
            "cells_per_row_offset_filter": self.randrange(4),
            "cells_per_row_limit_filter": self.randint(1, 5),
            "cells_per_column_limit_filter": self.randint(1, 2),
            "strip_value_transformer": True,
        }
        return dict([self.choice(list(kinds.items()))])

    def filter(self, depth=3, may_sink=True, may_label=True):
        kind = (
            self.choice(["leaf", "leaf", "chain", "interleave", "condition", "special"]) if depth else "leaf"
        )
        count = self.randint(2, 3)
        if kind in ("chain", "interleave"):
            labelling = range(count) if kind == "interleave" else [self.randrange(count)]
            parts = [self.filter(depth - 1, may_sink, may_label and at in labelling) for at in range(count)]
            return {kind: {"filters": parts}}
        if kind == "condition":
            names = ["predicate_filter", *self.sample(["true_filter", "false_filter"], self.randint(1, 2))]
            return {kind: {name: self.filter(depth - 1, False, may_label) for name in names}}
        specials = [{"sink": True}] * may_sink + [{"apply_label_transformer": self.choice("xy")}] * may_label
        return self.choice(specials) if kind == "special" and specials else self.leaf()

    def read(self):
        keys = [self.key() for _ in range(self.choice([0, 0, 1, 9]))]
        ranges = [self.bounds("key", self.key) for _ in range(self.choice([0, 1, 3]))]
        rest = {"rows_limit": self.choice([0, 1, 7]), "reversed": self.random() < 0.4}
        return {
            "rows": {"row_keys": keys, "row_ranges": ranges},
            "filter": self.choice([{}, self.filter(), self.filter()]),
            **rest,
        }


def read(client, request):
    rows = []
    for chunk in (chunk for reply in client.read_rows(request) for chunk in type(reply).pb(reply).chunks):
        if chunk.row_key:
            rows.append((chunk.row_key, []))
        if chunk.HasField("family_name"):
            family = chunk.family_name.value
        if chunk.HasField("qualifier"):
            qualifier = chunk.qualifier.value
        rows[-1][1].append((family, qualifier, chunk.timestamp_micros, chunk.value, "".join(chunk.labels)))
    return rows


def connect(server):
    os.environ["BIGTABLE_EMULATOR_HOST"] = server.address
    client = bigtable.Client(project="p", admin=True, credentials=AnonymousCredentials())
    return client.table_data_client, client.table_admin_client


def run(server, seed):
    dice, model, table = Requests(seed), naive.Table(), f"t{seed}"
    name, (data, admin) = f"projects/p/instances/i/tables/{table}", connect(server)
    families = {family: {"gc_rule": rule} for family, rule in naive.FAMILIES.items()}
    families["sum"] = {"value_type": {"aggregate_type": {"input_type": {"int64_type": {}}, "sum": {}}}}
    admin.create_table(parent="projects/p/instances/i", table_id=table, table={"column_families": families})
    if seed % 2:
        server.hql(f"alter table {table} retention 0")

    def compare(request):
        found, expected = read(data, {"table_name": name, **request}), model.read(request)
        assert found == expected, f"seed {seed}: {request}\ngave {found}\nand not {expected}"
        return len(found)

    def drop(prefix):
        admin.drop_row_range({"name": name, "row_key_prefix": prefix})
        model.rows = {key: cells for key, cells in model.rows.items() if not key.startswith(prefix)}

    def tablets_until(holds):
        deadline = time.monotonic() + 90
        while not holds(count := len(server.hql(f"show tablets {table}"))):
            assert time.monotonic() < deadline, f"seed {seed}: there are still {count} tablets"
            time.sleep(0.1)
        return count

    everything = {
        "rows": {"row_keys": [], "row_ranges": []},
        "filter": {},
        "rows_limit": 0,
        "reversed": False,
    }
    rows_read = 0
    for step in range(1, STEPS + 1):
        key, mutations, chance = dice.key(), dice.mutations(), dice.random()
        if chance < 0.4:
            data.mutate_row({"table_name": name, "row_key": key, "mutations": mutations})
            model.mutate(key, mutations)
        elif chance < 0.5:
            batch = {dice.key(): dice.mutations() for _ in range(8)}
            entries = [{"row_key": key, "mutations": mutations} for key, mutations in batch.items()]
            replies = data.mutate_rows({"table_name": name, "entries": entries})
            assert [entry.status.code for reply in replies for entry in reply.entries] == [0] * len(batch)
            for key, mutations in batch.items():
                model.mutate(key, mutations)
        elif chance < 0.6:
            predicate, otherwise = dice.filter(), dice.mutations()
            request = {
                "predicate_filter": predicate,
                "true_mutations": mutations,
                "false_mutations": otherwise,
            }
            matched = data.check_and_mutate_row(
                {"table_name": name, "row_key": key, **request}
            ).predicate_matched
            assert matched == bool(model.filtered(key, predicate)), f"seed {seed}: {key} {predicate}"
            model.mutate(key, mutations if matched else otherwise)
        elif chance < 0.605:
            drop(key[:2])
        else:
            rows_read += compare(dice.read())
        if step % 250 == 0:
            server.hql(f"compact table {table}")
        if step % 400 == 0:
            server.restart(signal.SIGTERM if step == 800 else signal.SIGKILL)
            data, admin = connect(server)
            compare(everything)
        if step == 600:
            most = tablets_until(lambda count: count >= 8)
            for prefix in (b"a", b"b", b"c1"):
                drop(prefix)
            fewest = tablets_until(lambda count, most=most: count < most - 2)
            compare(everything)
    assert rows_read > STEPS
    print(f"seed {seed}: {rows_read} rows read; {most} tablets merged into {fewest}")


if __name__ == "__main__":
    started = Server(sys.argv[1])
    for given in sys.argv[2:]:
        run(started, int(given))
    started.process.terminate()
