"""`imrd keys`"""

from pathlib import Path


def command(folder: Path, /, *, client: tuple[str, ...] = ("host",)) -> None:
    """Make the CURVE keys that secure a ZeroMQ link: a folder for the bridge, and one for each allowed host.

    Example: `imrd keys keys --client laptop --client desk`

    Parameters
    ----------
    folder
        Where to make the folders. Keys that exist there are kept, so run it again to allow another host.
    client
        A name for a host that may connect. Repeat it for several.
    """
    from imrd_device.console.wires.keys import make_keys

    bridge, *hosts = make_keys(folder.expanduser(), list(client))
    print(f'Copy {bridge} to the bridge, and serve with --listen "zmq://0.0.0.0:5555?keys={bridge}"')
    for host in hosts:
        print(f'Copy {host} to that host, and scan with --console "zmq://BRIDGE:5555?keys={host}"')
