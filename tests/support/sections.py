"""Control over how local files are cut into sections, and over the cores that the process believes it has."""

import os
from unittest import mock

import aiorecords as ar
from aiorecords.ops.reading import local_sections
from aiorecords.runtime import cores


def small_tasks(nbytes):
    names = ("FIRST_TASK_BYTES", "MIN_TASK_BYTES", "LARGE_CHUNK_BYTES")
    return mock.patch.multiple(local_sections, **dict.fromkeys(names, nbytes))


def without_sections():
    """Every file is read from front to back by its splitter."""
    return mock.patch.object(local_sections.LocalSections, "_open", lambda *_: None)


def reporting_cores(count):
    affinity = mock.Mock(wraps=os, sched_getaffinity=lambda _: range(count))
    return mock.patch.multiple(cores, os=affinity, _quotas=lambda *_: [])


def outcome(build):
    """The elements of a dataset, its error's type and text, and how many it skipped."""
    elements, error = [], None
    with build().iterator() as iterator:
        try:
            elements.extend(iterator)
        except ar.Error as raised:
            error = type(raised).__name__, str(raised)
    return elements, error, iterator.stats().skips
