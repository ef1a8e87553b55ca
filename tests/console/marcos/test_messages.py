import tracemalloc
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imrd_device.console.marcos.messages import ReplyReader, encode_request
from imrd_device.core.errors import ConsoleError

EDGES = [0, 127, 128, 255, 256, 65535, 65536, 2**31 - 1, -(2**31), -1]
samples = st.lists(st.tuples(*[st.sampled_from(EDGES) | st.integers(-(2**31), 2**31 - 1)] * 2), min_size=1, max_size=40)


def reply_of(results):
    return msgpack.packb([128, 1, 0, 65541, results, {}])


def rx_reply(pairs, channel=0):
    i, q = (np.array(pairs) % 2**32).T.tolist()
    return reply_of({"read_rx": {f"rx{channel}_i": i, f"rx{channel}_q": q}})


def test_the_bytes_of_a_real_exchange():
    assert encode_request(0, {"are_you_real": 0}) == bytes.fromhex("95000000ce0001000581ac") + b"are_you_real\0"
    answer = bytes.fromhex("96cc800100ce0001000581ac") + b"are_you_real\xaasimulation\x80"
    assert ReplyReader(100).feed(answer).results.are_you_real == "simulation"


@given(samples, st.integers(0, 1), st.integers(1, 50))
def test_samples_are_signed_however_the_stream_is_cut(pairs, channel, step):
    data, reader = rx_reply(pairs, channel), ReplyReader(1000)
    *early, reply = [reader.feed(data[start : start + step]) for start in range(0, len(data), step)]
    (chunk,) = reply.chunks
    assert not any(early) and chunk.channel == channel and chunk.counts.tolist() == [list(pair) for pair in pairs]


def test_a_reply_of_more_than_65535_samples():
    pairs = np.random.default_rng(0).integers(-(2**31), 2**31, (70_000, 2))
    assert np.array_equal(ReplyReader(10**6).feed(rx_reply(pairs)).chunks[0].counts, pairs)


@pytest.mark.parametrize(
    "data",
    [
        reply_of({"read_rx": {"rx0_i": [1, 2], "rx0_q": [1]}}),
        reply_of({"read_rx": {"rx0_i": [1]}}),
        *(reply_of({"read_rx": {"rx0_i": [bad], "rx0_q": [1]}}) for bad in (2**32, 1.0, None, [1], "1")),
        reply_of({"read_rx": {"rx0_i": b"\x91\x01", "rx0_q": [1]}}),
        reply_of({"regstatus": [0] * 6}),
        reply_of({"ctrl": 0}) + b"\0",
        b"HTTP/1.1 400 Bad Request",
        b"\xc1",
        b"\x91" * 5000,
        b"\xc6\xff\xff\xff\xff" + bytes(20_000),
    ],
    ids=lambda data: data[:24].hex(),
)
def test_what_is_not_a_reply_is_a_clear_error(data):
    with pytest.raises(ConsoleError, match="damaged"):
        ReplyReader(10_000).feed(data)


def test_a_claimed_length_allocates_nothing():
    tracemalloc.start()
    assert ReplyReader(10**8).feed(reply_of({"read_rx": {"rx0_i": []}})[:-2] + b"\xdd\x00\xff\xff\xff") is None
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@settings(max_examples=300)
@given(st.integers(0, 120), st.integers(0, 6), st.binary(max_size=6))
def test_fuzzed_replies_give_samples_or_a_console_error(start, n_lost, inserted):
    data = rx_reply(list(zip(EDGES, EDGES[::-1], strict=True)))
    with suppress(ConsoleError):
        reply = ReplyReader(1000).feed(data[:start] + inserted + data[start + n_lost :])
        assert reply is None or all(chunk.counts.shape[1:] == (2,) and len(chunk.counts) < 20 for chunk in reply.chunks)
