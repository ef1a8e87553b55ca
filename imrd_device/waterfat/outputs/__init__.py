"""Writes a result: NIfTI maps, a DICOM series and pictures."""
