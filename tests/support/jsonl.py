"""Lines on which JSON parsers disagree, and what Python's `json` makes of a file."""

import json

VALID_LINES = [
    *rb"NaN [Infinity,-Infinity] 1e999 -1e999 1e-999 -0 -0.0 0e0 1E+2 5e-324 0.1234567890123456789012".split(),
    *rb"9223372036854775808 -9223372036854775809 18446744073709551616 28446744073709551616 true false null".split(),
    *rb'"\ud800" "\udc00\ud800" "\ud800\u0041" "\uD83D\ude00" "\u0000\/\b\f\n\r\t\"\\" {"\ud800":1} "" [] {}'.split(),
    b'{"a": 1, "b": 2, "a": 3, "\\u0061": 4}',
    b' \t{ "a" :\r[ 1 , { } , [ ] ] , "" : "2020-01-01" }\t ',
    '"\x7f\x85\u2028\u2029\ufeffé語😀"'.encode(),
    b"9" * 4300,
    b"-" + b"9" * 4300,
    b"9" * 5000 + b".0",
    b"0." + b"0" * 100_000 + b"1e100001",
    b'[{"a":' * 64 + b"0" + b"}]" * 64,
]
INVALID_LINES = [
    *rb"nan -NaN +1 01 -01 1. .5 1e 1e+ - 0x1 Inf -Infinit tru True None [1,] [,] [1 [1} {,} {1:2} {'a':1}".split(),
    *rb'{"a"} {"a":} {"a":1,} {"a":1}, {}{} "a "\x41" "\u12" "\u12g4" "\u+123" "\ //note'.split(),
    *[b"1 2", b'"\t"', b'"\0"', b"{}\0", b"{}\r{}", b"\x0c", "\xa0{}".encode(), "١".encode(), b" \xef\xbb\xbf{}"],
    *[b'"\xff"', b'"caf\xe9"', b'"\xed\xa0\x80"', b'"\xc0\x80"', b'{"\xf4\x90\x80\x80":1}', b"\xff"],
    *[b'"%s%s%s"' % (b"a" * at, flaw, b"b" * 40) for at in (15, 16) for flaw in (b"\x1f", b"\xe9", b'"', b"\\x")],
    b"9" * 4301,
    b"9" * 4301 + b".",
    b"[" * 129 + b"]" * 129,
    b"[" * 100_000,
]


def python_rows(data):
    """The values of the valid lines, and the numbers of the others. The nesting limit is the reader's own."""
    rows, bad_lines = [], []
    for number, line in enumerate(data.split(b"\n"), 1):
        try:
            if (text := line.decode().lstrip("\ufeff")).strip(" \t\r"):
                # By pairs, since a repeated key hides the value before it.
                if _depth(json.loads(text, object_pairs_hook=lambda pairs: [value for _, value in pairs])) > 128:
                    raise ValueError
                rows.append(json.loads(text))
        except (ValueError, RecursionError):
            bad_lines.append(number)
    return rows, bad_lines


def _depth(value):
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0
