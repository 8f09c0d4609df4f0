"""Checks every pattern against coreutils or DuckDB, on real data, at several split sizes.

usage: compare.py text DIRECTORY [SPLIT_SIZE...] | compare.py tables

It writes its outputs into the current directory.
"""

import collections
import csv
import importlib.util
import json
import math
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import duckdb


def shell(command):
    return subprocess.run(
        ["bash", "-euo", "pipefail", "-c", command], check=True, stdout=subprocess.PIPE
    ).stdout


def mr(arguments, split):
    shell(f"mr {arguments} --split-size {split} -o out --overwrite -q")
    return sorted(Path("out").glob("part-*"))


def check(name, found, expected):
    assert expected, f"{name}: the expected answer is empty"
    assert found == expected, f"{name} differs"
    print("same:", name, flush=True)


def text(directory, splits):
    files = sorted(p for p in Path(directory).rglob("*") if p.is_file())
    files = [p for p in files if not any(part[0] in "._" for part in p.relative_to(directory).parts)]
    # What mr takes as lines: no BOM, no CR before the newline, and a newline at each file's end.
    with open("all.txt", "wb") as joined:
        for path in files:
            content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
            content += b"\n" if content and not content.endswith(b"\n") else b""
            joined.write(content.replace(b"\r\n", b"\n"))
    words = r"tr -s ' \t\v\f\r' '\n' <all.txt | grep -av '^$' | sort | uniq -c | sed -E 's/^ *([0-9]+) (.*)/\2\t\1/'"
    cases = [
        ("wordcount --reducers 3", "sort", f"{words} | sort"),
        ("grep -i 'ioctl|^#if'", "cat", "grep -aiE 'ioctl|^#if' all.txt"),
        ("grep -v -F '*'", "cat", "grep -avF '*' all.txt"),
        ("distinct --reducers 2", "sort", "sort -u all.txt"),
        ("count", "cat", "wc -l <all.txt"),
        ("sort --reducers 5", "cat", "sort all.txt"),
        ("sort --reverse --reducers 2", "cat", "sort -r all.txt"),
    ]
    for arguments, finish, peer in cases:
        expected = shell(f"{peer} | md5sum")
        for source, split in zip([directory, "all.txt", "all.txt"], splits, strict=True):
            mr(f"{arguments} {source}", split)
            check(f"{arguments} {source} at {split}", shell(f"cat out/part-* | {finish} | md5sum"), expected)
    postings = collections.defaultdict(set)
    some = [path for path in files if path.read_bytes().isascii()][:200]
    for path in some:
        for word in re.findall(rb"\w+", path.read_bytes()):
            postings[word.lower()].add(bytes(path))
    for split in splits[:2]:
        [part] = mr(f"index {shlex.join(map(str, some))}", split)
        expected = [b"\t".join([word, *sorted(names)]) for word, names in sorted(postings.items())]
        check(f"index at {split}", part.read_bytes().splitlines(), expected)


def without_apostrophe(cell):
    """mr puts one before text that a spreadsheet would take for a formula."""
    return cell[1:] if re.match(r"'+[-+=@\t\r]", cell) else cell


def rows(parts):
    found = []
    for part in parts:
        with open(part, newline="") as file:
            found += [[without_apostrophe(cell) for cell in row] for row in csv.reader(file)][1:]
    return found


def same_cell(ours, theirs):
    if isinstance(theirs, float):
        return math.isclose(float(ours), theirs, rel_tol=1e-11, abs_tol=1e-12)
    return ours == ("" if theirs is None else str(theirs))


def tables():
    data = Path(importlib.util.find_spec("vega_datasets").origin).parent / "_data"
    paths = {
        name.replace("-", "_"): data / f"{name}.csv"
        for name in ["airports", "seattle-weather", "seattle-temps", "la-riots", "stocks"]
    }
    # The registry of network vendors has quoted fields with commas, quotes and line breaks.
    paths["vendors"] = Path("/usr/share/ieee-data/oui36.csv")
    paths["oui"] = Path("/usr/share/ieee-data/oui.csv")
    db = duckdb.connect()
    for name, path in paths.items():
        db.execute(f"create table {name} as from read_csv('{path}', header = true, all_varchar = true)")
    db.execute(
        "copy (select iata, state, latitude::double as latitude, {'city': city} as place from airports) to 'airports.jsonl'"
    )
    db.execute("copy (from airports where state in ('WA', 'OR', 'TX')) to 'some.tsv' (delimiter '\t')")
    db.execute("copy (select distinct weather from seattle_weather) to 'kinds.csv'")
    db.execute("create table few as from airports where state in ('WA', 'OR', 'TX')")

    def figures(x):
        return ", ".join(
            [f"count({x})", *(f"{f}({x}::double)" for f in ["min", "max", "avg", "median", "stddev"])]
        )

    airport = "a.iata, a.name, a.state, a.country, a.latitude, a.longitude"
    riot = "r.first_name, r.last_name, r.age, r.gender, r.race, r.death_date, r.address, r.type, r.longitude, r.latitude"
    joined = f"select coalesce(a.city, r.neighborhood), {airport}, {riot} from airports a {{}} join la_riots r on city = neighborhood"
    join = "join {airports} {la_riots} --on city=neighborhood"
    cases = [
        ("count {airports} --by country,state --reducers 3", "select country, state, count(*) from airports group by all"),
        ("count {oui} --by 'Organization Address'", 'select "Organization Address", count(*) from oui group by all'),
        ("count {seattle_temps} --by date:day --where 'temp >= 50.5'",
         "select replace(date[:10], '/', '-'), count(*) from seattle_temps where temp::double >= 50.5 group by all"),
        ("count airports.jsonl --by place.city --where 'latitude > 45' --to csv",
         "select city, count(*) from airports where latitude::double > 45 group by all"),
        ("distinct {vendors} --by 3", 'select distinct "Organization Name" from vendors'),
        ("stats {seattle_weather} --of temp_max --by weather,date:year",
         f"select weather, date[:4], {figures('temp_max')} from seattle_weather group by all"),
        ("stats {la_riots} --of age --by race", f"select race, {figures('age')} from la_riots group by all"),
        ("stats {stocks} --of price --where 'date >= 2005-01-01'",
         f"select {figures('price')} from stocks where date[-4:] >= '2005'"),
        ("grep {quoted} {airports} --column name --where \"not (state in (TX, 'CA') or latitude < 35)\"",
         "from airports where name ~ '.*(Muni|,).*' and not (state in ('TX', 'CA') or latitude::double < 35) order by rowid"),
        ("top {seattle_weather} -n 3 --of precipitation --by weather",
         "from seattle_weather qualify row_number() over (partition by weather order by precipitation::double desc, rowid) <= 3"),
        ("top {airports} -n 7 --smallest --of longitude --columns iata", "select iata from airports order by longitude::double limit 7"),
        ("sort {airports} --by state,latitude:num:desc --reducers 4", "from airports order by state, latitude::double desc, rowid"),
        ("sort {stocks} --by date:time --reducers 2", "from stocks order by strptime(date, '%b %d %Y'), rowid"),
        ("sort {oui} --by 'organization name' --reducers 3", 'from oui order by "Organization Name", rowid'),
        ("sample {vendors} -n 1000000", "from vendors"),
        (f"{join} --reducers 3", joined.format("inner")),
        (f"{join} --replicated", joined.format("inner")),
        (f"{join} --type left", joined.format("left")),
        (f"{join} --type left --replicated", joined.format("left")),
        (f"{join} --type right", joined.format("right")),
        (f"{join} --type outer --reducers 2", joined.format("full")),
        ("join {airports} some.tsv --on iata --type anti", "from airports anti join few using (iata)"),
        ("join {airports} some.tsv --on iata --type anti --replicated", "from airports anti join few using (iata)"),
        ("join {stocks} kinds.csv --type cross", "from stocks, (select distinct weather from seattle_weather)"),
        ("join kinds.csv {airports} --type cross --memory 32M --reducers 2", "from (select distinct weather from seattle_weather), airports"),
    ]  # fmt: skip
    for template, query in cases:
        arguments = template.format(quoted="'Muni|,'", **paths)
        expected = db.execute(query).fetchall()
        ordered = "order by" in query and "qualify" not in query
        if not ordered:
            expected.sort(
                key=lambda row: [cell or "" for cell in row if cell is None or isinstance(cell, str)]
            )
        size = (
            max(path.stat().st_size for name, path in paths.items() if f"{{{name}}}" in template)
            if "{" in template
            else 200_000
        )
        for split in [size, size // 3 + 1, size // 7]:
            found = rows(mr(arguments, split))
            if not ordered:
                texts = [cell is None or isinstance(cell, str) for cell in expected[0]]
                found.sort(
                    key=lambda row: [cell for cell, is_text in zip(row, texts, strict=True) if is_text]
                )
            for ours, theirs in zip(found, expected, strict=True):
                assert all(same_cell(*pair) for pair in zip(ours, theirs, strict=True)), (
                    arguments,
                    ours,
                    theirs,
                )
            check(f"{template} at {split}", len(found), len(expected))

    states = "select state, list(iata order by rowid) from airports group by all"
    db.execute("copy (select distinct state from airports) to 'states.csv'")
    expected = dict(db.execute(states).fetchall())
    for split in ["1M", "30K"]:
        arguments = f"nest states.csv {paths['airports']} --on state --as airports"
        nested = map(json.loads, mr(arguments, split)[0].read_text().splitlines())
        check(
            "nest", {row["state"]: [child["iata"] for child in row["airports"]] for row in nested}, expected
        )
        nested = map(ElementTree.fromstring, mr(f"{arguments} --to xml", split)[0].read_text().splitlines())
        check(
            "nest --to xml",
            {row.get("state"): [child.get("iata") for child in row] for row in nested},
            expected,
        )


if sys.argv[1] == "text":
    text(sys.argv[2], sys.argv[3:] or ["2M", "64M", "400K"])
else:
    tables()
