"""Compares tabled's patterns with those of RE2 itself. BIGTABLE_EMULATOR_HOST names the server."""

import itertools
import random

import re2
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigtable

CLIENT = bigtable.Client(project="p", admin=True, credentials=AnonymousCredentials())
TABLE = CLIENT.instance("i").table("patterns")
CHOSEN = rb"""
    [\w-.]+ [a-\d] [\d-a] [a-b-c] [--a] []a] [^]a] [a&&b] [a~~b] [[a]] [[:alpha:]-] [[:^word:]] [[:nope:]] [\b] [\Qa\E]
    \s \S [[:space:]] \w \pL \p{Lu} \PL \p{^Ll} \p{Latin} \p{Common} (?i)\p{Greek} \p{Nope} \p{Cs} \pZ \p{Any} \pC \pS \pP
    (?i)\xe9 (?i)[^\xe9] (?i)\p{Lu} (?i)\P{Ll} (?i)\xd7 (?i)\W (?i)[[:^lower:]] (?x)a (?u)a (?R)a (?-)a (?i-)a (?)a (?--i)a a(?i)a|b
    a** a+? a?? a??? a{2}{3} a(?i)* a*(?i)* (?i)* ^* \b+a a{,2} a{02} a{2,1} a{1001} (a{40}){40} a{2,} a{ a{0} {2} a{+1}
    \x{e9} \x{100} \x{} \xe \x+1 \0 \1 \12 \141 \400 \8 \_ \< \e \Z \u0061 \b{start}a \Qa.\E+ \Qa. a\E \C\C a\z \Aa$
    (?P<n>a) (?<n>a) (?P<n>a)(?P<n>b) (?P<1>a) (?P<>a) (?P=n) (?=a) (?<=a)b (?#a) (?m)a$\n^ a$\n (?s). a)(b (a [a a| ()
""".split()
PIECES = (
    rb"""
    a b A - . ^ $ | * + ? ( ) ( ) [ ] [ ] [^ {2} {1,2} {0,} { } (?i) (?s) (?m) (?: (?-i: \d \w \W \s \b \B \C \n \Q \E \
    \xe9 [:upper:] \pL 1 & ,
""".split()
    + [b"\n", b" ", b"\xc9"]
)
LETTERS = [bytes([byte]) for byte in b"abA-.1\n \xe9"]
TEXTS = [b"", b"aaa", b"a-b.c", b"a{,2}", b"a{02}", *(bytes([byte]) for byte in range(256))]
TEXTS += [a + b for a, b in itertools.product(LETTERS, repeat=2)]


def by_re2(pattern):
    options = re2.Options()
    options.encoding, options.log_errors = re2.Options.Encoding.LATIN1, False
    try:
        compiled = re2.compile(pattern, options)
    except (re2.error, UnicodeDecodeError):
        return None
    return {text for text in TEXTS if compiled.fullmatch(text)}


def by_tabled(pattern):
    request = {"table_name": TABLE.name, "filter": {"value_regex_filter": pattern}}
    try:
        replies = list(CLIENT.table_data_client.read_rows(request))
    except exceptions.InvalidArgument:
        return None
    return {chunk.value for reply in replies for chunk in type(reply).pb(reply).chunks}


def main():
    TABLE.create(column_families={"f": None})
    row = TABLE.direct_row(b"r")
    for number, text in enumerate(TEXTS):
        row.set_cell("f", b"%d" % number, text)
    assert row.commit().code == 0
    dice = random.Random(1)
    made = [b"".join(dice.choices(PIECES, k=dice.randint(1, 6))) for _ in range(1000)]
    differences = []
    for pattern in [b"", b"\\\xe9", *CHOSEN, *made]:
        found, expected = by_tabled(pattern), by_re2(pattern)
        if found != expected:
            differences.append(
                (pattern, "is refused by one" if None in (found, expected) else found ^ expected)
            )
    assert not differences, differences


if __name__ == "__main__":
    main()
