"""Imageless MR decisions on a low-field scanner. For research, not diagnosis."""
