import pickle
import subprocess
import sys

import cloudpickle
import pytest

import aiorecords as ar
from tests.support.examples import floats, ints, sequence_example, strings


def message():
    steps = [ar.Feature(float_list=ar.FloatList(value=[0.5])), ar.Feature(bytes_list=ar.BytesList(value=[b"a"]))]
    return ar.SequenceExample(
        context=ar.Features(feature={"id": ar.Feature(int64_list=ar.Int64List(value=[1, -1]))}),
        feature_lists=ar.FeatureLists(feature_list={"steps": ar.FeatureList(feature=steps)}),
    )


def test_messages_have_the_wire_form_of_tensorflows():
    assert message().SerializeToString() == sequence_example({"id": ints(1, -1)}, steps=[floats(0.5), strings(b"a")])


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_messages_and_their_classes_can_be_pickled(dumps):
    assert pickle.loads(dumps((message(), ar.Example))) == (message(), ar.Example)


def test_protobuf_is_imported_only_when_a_message_is_asked_for():
    program = """
import sys, aiorecords as ar
assert ar.parse_example(b"") == {} and "Example" in dir(ar) and not hasattr(ar, "TensorProto")
assert "google.protobuf" not in sys.modules
assert ar.Example().ByteSize() == 0 and "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
