"""The protocol between a host and a bridge, which ZeroMQ and serial ports share."""
