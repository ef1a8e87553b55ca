"""The console interface and the links that reach a console."""
