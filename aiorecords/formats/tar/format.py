"""The format of `read_webdataset`."""

from dataclasses import dataclass

from aiorecords.arguments import check_flag, validate_count
from aiorecords.calls import Call
from aiorecords.formats.protocols import Format, OnSkip, Splitter, SplitterState
from aiorecords.formats.tar.samples import SampleGrouper
from aiorecords.formats.tar.splitter import TarSplitter, starts_like_tar

MAX_SAMPLE_BYTES = 1 << 30


@dataclass(frozen=True)
class WebDatasetFormat(Format):
    name = "read_webdataset"
    is_loose = True
    decode: bool = False
    max_sample_bytes: int = MAX_SAMPLE_BYTES

    def __post_init__(self) -> None:
        object.__setattr__(self, "decode", check_flag("decode", self.decode))
        validate_count(self, "max_sample_bytes", least=1)

    def identity(self) -> Call:
        limit = self.max_sample_bytes != MAX_SAMPLE_BYTES and self.max_sample_bytes
        return Call.of(self.name, decode=self.decode, max_sample_bytes=limit)

    def splitter(self, name: str, state: SplitterState, on_skip: OnSkip | None) -> Splitter:
        return TarSplitter(SampleGrouper(name, state, on_skip, self.decode, self.max_sample_bytes))

    def is_uncompressed(self, head: bytes) -> bool:
        return starts_like_tar(head)
