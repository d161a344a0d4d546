"""What is wrong with a line, or with a whole file that is not JSON Lines."""

import json
import re
from codecs import BOM_UTF8

from aiorecords._native import core

# As in kernels/json.h.
MAX_DEPTH = 128
MAX_DIGITS = 4300
OK, INVALID, TOO_DEEP, TOO_MANY_DIGITS, NOT_UTF8, TOO_LONG, NOT_OBJECT = range(7)

SAMPLE_BYTES = 64 << 10
"""How much of a file decides its kind, unless its first line is valid."""

SPACE = b" \t\r\n"
BLANK = re.compile(rb"(?:[ \t\r\n]|\xef\xbb\xbf)*+")
NEWLINE = re.compile(rb"\n")

ARRAY_ADVICE = "`jq -c '.[]'` makes JSON Lines of an array."
ONE_ARRAY = f"the file is one JSON array, not JSON Lines. {ARRAY_ADVICE}"
_SPREAD = "the file's JSON is spread over many lines. Each line must hold one whole value. `jq -c .` makes such lines."

LINE_PROBLEMS = {
    TOO_DEEP: f"it is nested more than {MAX_DEPTH} levels deep.",
    TOO_MANY_DIGITS: f"it has an integer of more than {MAX_DIGITS} digits.",
    NOT_OBJECT: "it is not a JSON object, so it has no columns. Leave out `columns` to read any value.",
}


def syntax_problem(line: bytes, is_unended: bool) -> str:
    """Why `json` refuses a line of UTF-8. `is_unended` if the file ends in it."""
    text = line.decode().lstrip("\ufeff").rstrip("\r")
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"not valid JSON at column {error.colno} ({error.msg.removesuffix(' at')})."
        before, rest = text[: error.pos], text[error.pos :]
        if error.msg == "Extra data" and before.endswith("\r"):
            return f"{problem} Only LF ends a line, and here is a lone CR. `tr '\\r' '\\n'` replaces those."
        if error.msg == "Extra data" and rest.startswith(("{", "[", "\ufeff")):
            return f"{problem} A line break is missing, as when files that end without one are joined."
        if is_unended and (not rest or error.msg.startswith("Unterminated")):
            return f"{problem} The file ends here, so it may be truncated."
        return f"{problem} Each line must hold one whole value."
    except ValueError:  # Before it came to the flaw.
        return LINE_PROBLEMS[TOO_MANY_DIGITS]
    raise AssertionError("`json` takes a line that the native check refused")


def is_value(line: bytes | memoryview) -> bool:
    status, size = core.scan_json(line)
    return status == OK and not bytes(line[size:]).strip(SPACE)


def file_problem(text: bytes) -> str | None:
    """What a file is instead of JSON Lines, by the `text` from its first line on. That line is not a whole value.

    None if only that line seems to be bad. Any other file must be refused whole, or skipping its bad lines would
    pass off the few that happen to be valid as its rows.
    """
    status, size = core.scan_json(text)
    lines = [stripped for line in text.split(b"\n") if (stripped := line.removeprefix(BOM_UTF8).strip(SPACE))]
    lines_scanned = sum(bool(line.strip(SPACE)) for line in text[:size].split(b"\n"))
    # A truncated line can take the next one for its missing part, but never the one after that.
    is_whole = status == OK or (size == len(text) and lines[0] in (b"[", b"{"))
    if lines_scanned > (1 if is_whole else 2):
        return ONE_ARRAY if text.startswith(b"[") else _SPREAD
    is_binary = b"\0" in lines[0] and not text.startswith(b'{"')
    if size == len(text) or (text.startswith((b"{", b"[")) and not is_binary):
        return None
    # Numbers and strings are no evidence by themselves, since a CSV file of one column has those too.
    openers = (b"{", b"[", b'"') if text.startswith(b'"') else (b"{", b"[")
    # The last line need not be whole, since a row can be longer than the sample.
    if lines[-1].startswith(b'{"') or any(line.startswith(openers) and is_value(line) for line in lines):
        return None
    if b"\0" in text:
        return "the file is binary, not JSON Lines. If it is UTF-16 text, pass encoding='utf-16'."
    kind = "CSV. Read it with read_csv" if re.search(rb"[,;\t]", lines[0]) else "other text. Read it with read_text"
    return f"the file is not JSON Lines. It looks like {kind}."
