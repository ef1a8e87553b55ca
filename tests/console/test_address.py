import pytest

from imrd_device.console.address import parse_address
from imrd_device.core.errors import InputError


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("marcos://board.example", "marcos://board.example:11111"),
        (" MARCOS://LocalHost:12/ ", "marcos://127.0.0.1:12"),
        ("zmq://:7", "zmq://127.0.0.1:7"),
        ("zmq://", "zmq://127.0.0.1:5555"),
        ("zmq://[::1]:7", "zmq://[::1]:7"),
        ("serial:///dev/ttyUSB0?baud=115200", "serial:///dev/ttyUSB0"),
        ("serial://dev/ttyUSB0", "serial:///dev/ttyUSB0"),
        ("serial://COM3", "serial://COM3"),
    ],
)
def test_urls_as_people_type_them(typed, meant):
    assert str(parse_address(typed)) == meant


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("tcp://board.example:1", "not the address of a console"),
        ("board.example:11111", "not the address of a console"),
        ("marcos://board.example:99999", "out of range"),
        ("serial://", "names no serial port"),
        ("serial:///dev/x?baud=fast", "baud"),
        ("serial:///dev/x?baudrate=9600", "unknown key 'baudrate'"),
        ("zmq://?fault=melt", "drop, repeat"),
        ("zmq://?seed=1&seed=2", "twice"),
    ],
)
def test_bad_urls_name_the_cause(url, cause):
    with pytest.raises(InputError, match=cause):
        parse_address(url)


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.7", "127.0.0.1.example"])
def test_only_loopback_counts_as_loopback(host):
    assert not parse_address(f"zmq://{host}:1").is_loopback
