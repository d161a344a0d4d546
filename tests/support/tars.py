"""Tar archives written by Python's `tarfile`, and changes to their headers."""

import io
import tarfile

FORMATS = {"ustar": tarfile.USTAR_FORMAT, "gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}
END = bytes(1024)


def member(name, data=b"", format="pax", **attributes):
    """One member's headers and padded data. Its time has a fraction, as webdataset's do, which takes a PAX header."""
    info = tarfile.TarInfo(name)
    info.size, info.mtime = len(data), 1.5 if format == "pax" else 1
    for key, value in attributes.items():
        setattr(info, key, value)
    return info.tobuf(FORMATS[format], "utf-8", "surrogateescape") + data + bytes(-len(data) % 512)


def archive(files, format="pax"):
    """A whole archive of (name, data) pairs, padded as tar pads it."""
    data = b"".join(member(name, content, format) for name, content in files) + END
    return data + bytes(-len(data) % tarfile.RECORDSIZE)


def files_of(samples):
    return [(f"{sample['__key__']}.{field}", sample[field]) for sample in samples for field in list(sample)[2:]]


def numbered(count, url="f", prefix=""):
    return [
        {"__key__": f"{prefix}{n}", "__url__": url, "jpg": b"%d " % n * (n % 3 * 150), "cls": b"%d" % n}
        for n in range(count)
    ]


def listed(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as opened:
        return opened.getmembers()


def replaced(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


def edited(data, offset, new, *, signed=False):
    """`data` with `new` at `offset`, which lies in a header, and with that header's checksum made right again."""
    data, start = replaced(data, offset, new), offset // 512 * 512
    return replaced(data, start + 148, b"%06o\0 " % tarfile.calc_chksums(data[start : start + 512])[signed])
