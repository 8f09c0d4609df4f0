"""Drives tabled with both of google-cloud-bigtable's clients. BIGTABLE_EMULATOR_HOST names the server."""

import datetime
import os
import subprocess
import time
import unittest

import grpc
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigtable, bigtable_v2
from google.cloud.bigtable import column_family, data, row_filters
from google.cloud.bigtable.data import read_modify_write_rules as rules
from google.cloud.bigtable.data import row_filters as filters

CLASSIC = bigtable.Client(project="p", admin=True, credentials=AnonymousCredentials())
INSTANCE = CLASSIC.instance("i")
DATA = data.BigtableDataClient(project="p")
RAW, ADMIN = CLASSIC.table_data_client, CLASSIC.table_admin_client


def cells(row):
    return [(cell.family, cell.qualifier, cell.value) for cell in row]


def hql(statement):
    command = ["tabled", "shell", "--endpoints", os.environ["BIGTABLE_EMULATOR_HOST"], "-e", statement]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def nested(number, payload):
    """A field of a message that holds these few bytes."""
    return bytes([number << 3 | 2, len(payload)]) + payload


class Clients(unittest.TestCase):
    def setUp(self):
        self.classic = INSTANCE.table(self._testMethodName[:50])
        self.classic.create([b"m"], {"a": None, "b": column_family.MaxVersionsGCRule(2)})
        self.table = DATA.get_table("i", self.classic.table_id)
        self.name = self.classic.name

    def put(self, *keys):
        self.table.bulk_mutate_rows([data.RowMutationEntry(key, data.SetCell("a", "q", key)) for key in keys])

    def keys(self, **query):
        return [row.row_key for row in self.table.read_rows(data.ReadRowsQuery(**query))]

    def read(self, row_filter):
        return list(RAW.read_rows({"table_name": self.name, "filter": row_filter}))

    def test_tables_and_families_come_and_go(self):
        with self.assertRaises(exceptions.AlreadyExists):
            self.classic.create()
        self.assertIn(self.name, [table.name for table in INSTANCE.list_tables()])
        age = column_family.MaxAgeGCRule(datetime.timedelta(days=1))
        rule = column_family.GCRuleIntersection([age, column_family.MaxVersionsGCRule(1)])
        self.classic.column_family("c", rule).create()
        self.classic.column_family("b", age).update()
        found = {name: family.gc_rule for name, family in self.classic.list_column_families().items()}
        self.assertEqual(found, {"a": None, "b": age, "c": rule})
        self.put(b"k", b"z")
        self.classic.column_family("a").delete()
        self.classic.column_family("a").create()
        self.assertEqual(self.keys(), [])
        self.classic.delete()
        self.assertFalse(self.classic.exists())
        with self.assertRaises(exceptions.NotFound):
            self.keys()
        self.classic.create(column_families={"a": None})
        self.put(b"z")
        self.assertEqual(self.keys(), [b"z"])

    def test_tables_are_listed_in_pages(self):
        INSTANCE.table("second").create()
        pages = ADMIN.list_tables({"parent": INSTANCE.name, "page_size": 1}).pages
        names = [[table.name] for table in INSTANCE.list_tables()]
        self.assertEqual([[table.name for table in page.tables] for page in pages], names)

    def test_the_classic_client_writes_and_reads(self):
        rows = [self.classic.direct_row(b"row%d" % n) for n in range(3)] + [self.classic.direct_row(b"bad")]
        for row in rows:
            row.set_cell("none" if row.row_key == b"bad" else "a", b"\xff\n", b"v")
        self.assertEqual([status.code for status in self.classic.mutate_rows(rows)], [0, 0, 0, 5])
        only = row_filters.ColumnQualifierRegexFilter(rb"\C\C")
        found = self.classic.read_rows(start_key=b"row1", end_key=b"row2", end_inclusive=True, filter_=only)
        self.assertEqual([row.row_key for row in found], [b"row1", b"row2"])
        row = self.classic.append_row(b"row0")
        row.increment_cell_value("b", b"n", 41)
        self.assertEqual(row.commit()["b"][b"n"][0][0], (41).to_bytes(8, "big"))

    def test_ranges_keys_and_limits_cross_tablets(self):
        self.put(b"a", b"l", b"m", b"n", b"z")
        ranges = [data.RowRange(b"a", b"n", False, True), data.RowRange(b"l", b"m")]
        self.assertEqual(self.keys(row_keys=[b"z", b"m", b"x"], row_ranges=ranges), [b"l", b"m", b"n", b"z"])
        self.assertEqual(self.keys(limit=3), [b"a", b"l", b"m"])
        self.assertEqual([key for key, _ in self.table.sample_row_keys()], [b"m", b""])
        request = {"table_name": self.name, "rows_limit": 4, "reversed": True, "request_stats_view": 2}
        replies = list(RAW.read_rows(request))
        self.assertEqual([chunk.row_key for it in replies for chunk in it.chunks], [b"z", b"n", b"m", b"l"])
        self.assertEqual(
            replies[-1].request_stats.full_read_stats_view.read_iteration_stats.rows_returned_count, 4
        )
        self.classic.drop_by_prefix(b"n")
        self.assertEqual(self.keys(), [b"a", b"l", b"m", b"z"])
        self.classic.truncate()
        self.assertEqual(self.keys(), [])

    def test_a_row_whose_mutation_fails_is_unchanged(self):
        self.put(b"k")
        for bad, error in [
            (data.SetCell("none", "q", "v"), exceptions.NotFound),
            (data.SetCell("a", "q", "v", 1234), exceptions.InvalidArgument),
            (data.AddToCell("a", "q", 1, 0), exceptions.InvalidArgument),
        ]:
            with self.assertRaises(error):
                self.table.mutate_row(b"k", [data.DeleteAllFromRow(), data.SetCell("b", "q", "v"), bad])
        with self.assertRaisesRegex(exceptions.InvalidArgument, "not the 8"):
            self.table.read_modify_write_row(
                b"k", [rules.AppendValueRule("b", "q", "x"), rules.IncrementRule("a", "q")]
            )
        self.assertEqual(cells(self.table.read_row(b"k")), [("a", b"q", b"k")])

    def test_conditions_and_rules_see_the_row(self):
        yes, no = data.SetCell("a", "yes", "1"), data.SetCell("a", "no", "1")
        check = self.table.check_and_mutate_row
        self.assertFalse(check(b"k", None, true_case_mutations=yes, false_case_mutations=no))
        self.assertTrue(check(b"k", filters.ColumnQualifierRegexFilter("n."), true_case_mutations=yes))
        steps = [rules.AppendValueRule("a", "no", "2"), rules.AppendValueRule("a", "no", "3")]
        self.assertEqual(cells(self.table.read_modify_write_row(b"k", steps)), [("a", b"no", b"123")])
        newest = self.table.read_row(b"k", row_filter=filters.CellsColumnLimitFilter(1))
        self.assertEqual(cells(newest), [("a", b"no", b"123"), ("a", b"yes", b"1")])

    def test_aggregates_add_up_and_a_token_counts_once(self):
        for kind in ("sum", "min", "max"):
            family = {"value_type": {"aggregate_type": {"input_type": {"int64_type": {}}, kind: {}}}}
            ADMIN.modify_column_families(name=self.name, modifications=[{"id": kind, "create": family}])
            self.table.mutate_row(b"k", [data.AddToCell(kind, "q", n, 1000) for n in (5, -2, 9)])
        target = {"column_qualifier": {"raw_value": b"q"}, "timestamp": {"raw_timestamp_micros": 1000}}
        merge = {
            "merge_to_cell": {
                "family_name": "sum",
                "input": {"raw_value": (100).to_bytes(8, "big")},
                **target,
            }
        }
        for _ in range(2):
            RAW.mutate_row(
                {
                    "table_name": self.name,
                    "row_key": b"k",
                    "mutations": [merge],
                    "idempotency": {"token": b"12345678"},
                }
            )
        self.assertEqual(
            {cell.family: int(cell) for cell in self.table.read_row(b"k")}, {"sum": 112, "min": -2, "max": 9}
        )
        with self.assertRaisesRegex(exceptions.InvalidArgument, "aggregate"):
            self.table.mutate_row(b"k", data.SetCell("sum", "q", "v"))

    def test_old_cells_are_not_read(self):
        self.classic.column_family("young", column_family.MaxAgeGCRule(datetime.timedelta(hours=1))).create()
        now = int(time.time()) * 1_000_000
        self.table.mutate_row(
            b"k", [data.SetCell("young", "q", str(age), now - age * 10**9) for age in (4, 3, 0)]
        )
        self.assertEqual([cell.value for cell in self.table.read_row(b"k")], [b"0", b"3"])

    def test_a_sample_takes_about_its_share(self):
        self.put(*(b"%d" % n for n in range(1000)))
        self.assertIn(len(self.keys(row_filter=filters.RowSampleFilter(0.3))), range(200, 400))

    def test_the_largest_key_and_cell_are_taken_and_larger_ones_refused(self):
        key, value = b"k" * 65536, bytes(range(256)) * 409600
        self.table.mutate_row(key, data.SetCell("a", "q", value))
        self.assertTrue(self.table.read_row(key)[0].value == value)
        for row, cell in [(key + b"k", b""), (b"k", value + b"v")]:
            with self.assertRaisesRegex(exceptions.InvalidArgument, "over the limit"):
                self.table.mutate_row(row, data.SetCell("a", "q", cell))

    def test_bad_filters_are_refused(self):
        self.put(b"k")
        nested = {"pass_all_filter": True}
        for _ in range(20):
            nested = {"chain": {"filters": [nested]}}
        self.assertEqual(len(self.read(nested)), 1)
        label, twice = {"apply_label_transformer": "l"}, {"interleave": {"filters": [{}, {}]}}
        for bad, why in [
            ({"interleave": {"filters": [nested]}}, "depth is 21"),
            ({"value_regex_filter": b"x" * 20480}, "size"),
            ({"value_regex_filter": b"("}, "not valid"),
            ({"family_name_regex_filter": "a:"}, "colon"),
            ({"condition": {"true_filter": {"sink": True}}}, "sink"),
            ({"chain": {"filters": [label, label]}}, "only one"),
            ({"apply_label_transformer": "L"}, "a label"),
            ({"cells_per_row_limit_filter": -1}, "negative"),
            ({"chain": {"filters": [twice] * 64}}, "number of cells"),
        ]:
            with self.assertRaisesRegex(exceptions.InvalidArgument, why):
                self.read(bad)

    def test_a_bitmask_matches_values_of_its_length_with_its_bits(self):
        self.put(b"\x01", b"\x05", b"\x07", b"\x05\x05")
        self.assertEqual(self.keys(row_filter=filters.ValueBitmaskFilter(b"\x05")), [b"\x05", b"\x07"])

    def test_a_field_of_a_later_api_is_refused_at_any_depth(self):
        self.put(b"k")
        delete = {"table_name": self.name, "row_key": b"k", "true_mutations": [{"delete_from_row": {}}]}
        request = bigtable_v2.CheckAndMutateRowRequest.serialize(delete)
        unknown = b"\xf8\x03\x01"  # Field 63
        with grpc.insecure_channel(os.environ["BIGTABLE_EMULATOR_HOST"]) as channel:
            call = channel.unary_unary("/google.bigtable.v2.Bigtable/CheckAndMutateRow")
            in_chain = nested(6, nested(1, nested(1, unknown)))
            for extra in (unknown, nested(6, unknown), in_chain, nested(4, nested(4, unknown))):
                with self.assertRaisesRegex(grpc.RpcError, "(?s)INVALID_ARGUMENT.*field with number 63"):
                    call(request + extra)
        self.assertEqual(self.keys(), [b"k"])

    def test_timestamps_keep_to_the_granularity_of_the_table(self):
        fine = {"granularity": "MICROS", "column_families": {"a": {}}}
        fine = ADMIN.create_table(parent=INSTANCE.name, table_id="micros", table=fine)
        self.assertEqual(ADMIN.get_table(name=fine.name).granularity.name, "MICROS")

        def stored(name, origin):
            cell = {"family_name": "a", "timestamp_micros": 1999}
            mutations = [{"delete_from_row": {}}, {"set_cell": cell, "timestamp_origin": origin}]
            RAW.mutate_row(table_name=name, row_key=b"k", mutations=mutations)
            return next(iter(RAW.read_rows(table_name=name))).chunks[0].timestamp_micros

        self.assertEqual(stored(self.name, "CLIENT_AUTO_GENERATED"), 1000)
        self.assertEqual(stored(fine.name, "CLIENT_AUTO_GENERATED"), 1999)
        self.assertEqual(stored(fine.name, "USER_SPECIFIED"), 1999)
        for origin in (0, 1, 3):
            self.assertRaises(exceptions.InvalidArgument, stored, self.name, origin)

    def test_a_store_is_one_instance(self):
        self.put(b"k")
        other = "projects/p/instances/other"
        name = f"{other}/tables/{self.classic.table_id}"
        for call in [
            lambda: list(RAW.read_rows(table_name=name)),
            lambda: RAW.mutate_row(table_name=name, row_key=b"k", mutations=[{"delete_from_row": {}}]),
            lambda: RAW.ping_and_warm(name=other),
            lambda: ADMIN.delete_table(name=name),
            lambda: ADMIN.list_tables(parent="projects/other/instances/i"),
            lambda: ADMIN.create_table(parent=other, table_id="new", table={}),
        ]:
            self.assertRaisesRegex(exceptions.NotFound, "this store is projects/p/instances/i", call)
        self.assertRaises(exceptions.InvalidArgument, ADMIN.list_tables, parent="nonsense")
        self.assertIn(other, hql(f"alter instance '{other}'; show instance").stdout)
        self.addCleanup(hql, f"alter instance '{INSTANCE.name}'")
        self.assertEqual(len(list(RAW.read_rows(table_name=name))), 1)
        self.assertRaises(exceptions.NotFound, self.keys)

    def test_samples_keep_to_their_range(self):
        for rows, keys in [
            ({"start_key_closed": b"a", "end_key_open": b"z"}, [b"m", b"z"]),
            ({"end_key_closed": b"m"}, [b"m"]),
            ({"end_key_open": b"c"}, [b"c"]),
            ({"start_key_open": b"m"}, [b""]),
        ]:
            samples = RAW.sample_row_keys({"table_name": self.name, "row_range": rows})
            self.assertEqual([sample.row_key for sample in samples], keys)

    def test_a_field_that_cannot_be_honoured_is_refused(self):
        def create(table, **rest):
            ADMIN.create_table({"parent": INSTANCE.name, "table_id": "refused", "table": table, **rest})

        def summing(input_type):
            return {"value_type": {"aggregate_type": {"input_type": input_type, "sum": {}}}}

        ordered = {"int64_type": {"encoding": {"ordered_code_bytes": {}}}}
        update = {"id": "a", "update": summing({"int64_type": {}})}
        for why, call in {
            "empty": lambda: list(RAW.read_rows({"table_name": self.name, "rows": {"row_keys": [b""]}})),
            "key cannot be empty": lambda: create({}, initial_splits=[{"key": b""}]),
            "stats_view": lambda: list(RAW.read_rows({"table_name": self.name, "request_stats_view": 9})),
            "named both": lambda: create({"name": self.name}),
            "granularity": lambda: create({"granularity": 9}),
            "deletion_protection": lambda: create({"deletion_protection": True}),
            "change_stream_config": lambda: create({"change_stream_config": {}}),
            "Int64.encoding": lambda: create({"column_families": {"n": summing(ordered)}}),
            "cannot be changed": lambda: ADMIN.modify_column_families(name=self.name, modifications=[update]),
            "shows only": lambda: ADMIN.get_table({"name": self.name, "view": "ENCRYPTION_VIEW"}),
            "page_token": lambda: ADMIN.list_tables({"parent": INSTANCE.name, "page_token": "x"}),
            "consistency_token": lambda: ADMIN.check_consistency(name=self.name, consistency_token="x"),
        }.items():
            self.assertRaisesRegex((exceptions.InvalidArgument, exceptions.MethodNotImplemented), why, call)
        self.assertFalse(INSTANCE.table("refused").exists())
        self.assertEqual(list(self.classic.get_cluster_states()), ["tabled"])

    def test_a_write_with_a_token_is_made_once(self):
        cell = {"set_cell": {"family_name": "a", "value": b"v"}}
        once = {"table_name": self.name, "row_key": b"k", "idempotency": {"token": b"12345678"}}
        RAW.mutate_row({**once, "mutations": [cell]})
        self.table.mutate_row(b"k", data.DeleteAllFromRow())
        RAW.mutate_row({**once, "mutations": [cell]})
        self.assertEqual(self.keys(), [])

    def test_the_past_of_dropped_rows_is_an_error(self):
        self.put(b"k", b"z")
        select = f"select * from {self.classic.table_id} where row = %s as of {time.time_ns() // 1000}"
        self.classic.drop_by_prefix(b"k")
        self.assertIn("dropped a range of rows", hql(select % "k").stderr)
        self.assertIn("a:q", hql(select % "z").stdout)

    def test_other_calls_are_unimplemented(self):
        RAW.ping_and_warm(name=INSTANCE.name)
        token = ADMIN.generate_consistency_token(name=self.name).consistency_token
        self.assertTrue(ADMIN.check_consistency(name=self.name, consistency_token=token).consistent)
        for call in [
            lambda: list(RAW.read_change_stream(table_name=self.name)),
            lambda: list(RAW.read_rows({"authorized_view_name": self.name + "/authorizedViews/v"})),
            lambda: ADMIN.list_backups(parent=INSTANCE.name + "/clusters/c"),
        ]:
            self.assertRaises(exceptions.MethodNotImplemented, call)


if __name__ == "__main__":
    unittest.main()
