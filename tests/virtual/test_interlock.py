import serial

from imrd_device.virtual.interlock import SimulatedInterlock


def accepted(port, *commands):
    replies = []
    for command in commands:
        port.write(command.encode())
        replies.append(port.readline().startswith(b">OK;"))
    return replies


def test_amplifiers_switch_on_only_in_order():
    with SimulatedInterlock() as device, serial.Serial(device.port, timeout=5) as port:
        assert accepted(port, "GPA_ON 1;", "GPA_SPC:CTL 1;", "GPA_ON 1;", "RFPA_RF 1;") == [False, True, False, False]
        assert not device.gpa_on
        assert all(accepted(port, "GPA_ERRST;", "GPA_ON 1;", "RFPA_SPC:CTL 1;", "RFPA_RF 1;", "GPA_ON 0;"))
        assert (device.gpa_on, device.rfpa_on) == (False, True)


def test_refusals_and_unknown_commands():
    with SimulatedInterlock(refuse=["GPA_VERB 1;"]) as device, serial.Serial(device.port, timeout=5) as port:
        assert accepted(port, "GPA_VERB 1;", "RFPA_VERB 1;", "RFPA_ON 1;") == [False, True, False]
        assert device.commands == ["GPA_VERB 1;", "RFPA_VERB 1;", "RFPA_ON 1;"]
