import pickle

import numpy as np

from clawtree.core.records.routed_experts import RoutedExperts
from clawtree.core.storage.packing import call_from, pack, record_of, rollout_from, unpack
from tests.support.records import make_call, make_rollout

EXPERTS = RoutedExperts.of([b"\1\0", b"\0\0", b"\2\3"])


def test_they_travel_with_a_call_and_are_not_stored():
    call = make_call([1, 2], [3, 4], experts=EXPERTS)
    assert list(call_from(unpack(pack(call))).experts) == [b"\1\0", b"\0\0", b"\2\3"]
    record = record_of(make_rollout([call]))
    assert unpack(record)["calls"][0]["experts"] == [] and not rollout_from(record).calls[0].experts


def test_they_are_handed_over_without_a_copy_and_a_slice_lets_go():
    buffers = []
    stream = pickle.dumps(EXPERTS[:], 5, buffer_callback=buffers.append)
    (store,) = (np.frombuffer(buffer, np.uint8) for buffer in buffers)
    received = pickle.loads(stream, buffers=[store])
    kept = received[:]
    store[:] = 9
    assert received[0] == b"\x09\x09" and kept == EXPERTS
