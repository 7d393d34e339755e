"""The door carries HTTP between real clients and whoever takes its calls."""

import http.client

import pytest

from ascendsim.live.door import Door, HungUp


@pytest.fixture
def door():
    with Door("127.0.0.1", 0) as door:
        door.open()
        yield door


def call_of(door):
    client = http.client.HTTPConnection(door.url.removeprefix("http://"), timeout=20)
    client.request("POST", "/v1/completions?a=1", iter([b"two ", b"chunks"]))
    return client, door.arrivals.get(timeout=20)


def test_a_chunked_body_arrives_whole_and_the_answer_streams_until_the_client_leaves(door):
    client, call = call_of(door)
    assert (call.target, call.content) == (b"/v1/completions?a=1", b"two chunks")
    assert b"transfer-encoding" not in dict(call.headers)
    call.answer("head", 200, [])
    call.answer("body", b"first\n", True)
    assert client.getresponse().readline() == b"first\n"
    assert door.arrivals.empty()
    client.close()
    assert door.arrivals.get(timeout=20) == HungUp(call)


def test_a_server_that_is_down_gives_503(door):
    client, call = call_of(door)
    call.answer("refused")
    assert client.getresponse().status == 503
    client.close()
