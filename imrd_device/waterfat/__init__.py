"""Water-fat separation of complex multi-echo images. It is independent of the console."""

from imrd_device.waterfat.agreement import Agreement, agreement
from imrd_device.waterfat.echo_images import EchoImages
from imrd_device.waterfat.maps import Maps
from imrd_device.waterfat.options import Options
from imrd_device.waterfat.outputs.folder import write_maps
from imrd_device.waterfat.readers import read_scan
from imrd_device.waterfat.separation import separate

__all__ = ["Agreement", "EchoImages", "Maps", "Options", "agreement", "read_scan", "separate", "write_maps"]
