"""The rows of JSON Lines files."""

import argparse
from collections.abc import Iterator

from aiorecords.cli.inputs import Inputs
from aiorecords.cli.record_json import UntypedRow, from_line
from aiorecords.errors import ParseError
from aiorecords.readers import read_text


def rows(inputs: Inputs, arguments: argparse.Namespace) -> Iterator[tuple[str, UntypedRow | bytes]]:
    for info in inputs.files:
        file = inputs.only([info]).read(read_text, encoding=arguments.encoding, max_line_bytes=inputs.max_record_bytes)
        with file.iterator() as lines:
            for number, line in enumerate(lines, 1):
                # Files that were joined with `cat` keep their byte-order marks.
                if text := line.removeprefix("\ufeff").rstrip():
                    try:
                        row = from_line(text)
                    except ParseError as error:
                        raise ParseError(f"{info.name}: line {number}: {error}", url=info.name) from None
                    yield f"{info.name}: line {number}", row
