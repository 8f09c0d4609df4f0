"""`write` makes a site of random links in `www`. `check` compares the output of `search pages` with networkx."""

import json
import pathlib
import random
import sys

import networkx

PAGES = 1200
chance = random.Random(1)
links = {page: chance.sample(range(PAGES), chance.choice([0, 1, 3, 9])) for page in range(PAGES)}
links[0] = list(range(1, 20))

if sys.argv[1] == "write":
    for page, targets in links.items():
        words = " ".join(f"w{chance.randrange(300)}" for _ in range(60))
        anchors = "".join(f'<a href="{target}.html#part">to {target}</a> ' for target in targets)
        pathlib.Path(f"www/{page}.html").write_text(f"<title>Page {page}</title><p>{words}<p>{anchors}")
else:
    graph = networkx.DiGraph((page, to) for page, targets in links.items() for to in targets if to != page)
    wanted = networkx.pagerank(graph.subgraph({0} | networkx.descendants(graph, 0)), tol=1e-14, max_iter=999)
    found = {int(pathlib.Path(page["url"]).stem): page["rank"] for page in json.load(sys.stdin)}
    assert found.keys() == wanted.keys() and len(found) > PAGES / 2
    assert sum(abs(found[page] - wanted[page]) for page in wanted) < 1e-6
