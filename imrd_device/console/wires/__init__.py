"""Carriers of bytes: TCP, ZeroMQ and serial ports. They know nothing of what they carry."""
