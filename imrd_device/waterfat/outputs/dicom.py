"""A PDFF map as a derived DICOM series, in the study and at the slices of its scan."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from datetime import datetime

import numpy as np
from pydicom import Dataset
from pydicom.uid import MRImageStorage, generate_uid

_PERCENT_PER_COUNT = 0.01
_INHERITED = """
    PatientName PatientID PatientBirthDate PatientSex PatientPosition StudyInstanceUID StudyDate StudyTime StudyID
    AccessionNumber ReferringPhysicianName FrameOfReferenceUID PositionReferenceIndicator ImagePositionPatient
    ImageOrientationPatient PixelSpacing SliceThickness MRAcquisitionType RepetitionTime EchoTrainLength ScanOptions
"""


def pdff_series(pdff: np.ndarray, slices: Sequence[Dataset]) -> Iterator[Dataset]:
    """One image a slice. Stored values are hundredths of a percent, and the rescale tags give percent."""
    series_uid, now = generate_uid(), datetime.now()
    for index, source in enumerate(slices):
        image = Dataset()
        for keyword in _INHERITED.split():
            if keyword in source:
                image[keyword] = deepcopy(source[keyword])
            else:
                setattr(image, keyword, None)
        own = {
            "SpecificCharacterSet": "ISO_IR 192",
            "PatientName": str(source.get("PatientName") or ""),
            "SOPClassUID": MRImageStorage,
            "SeriesInstanceUID": series_uid,
            "SeriesNumber": 5000 + int(source.get("SeriesNumber") or 0),
            "InstanceNumber": index + 1,
            "SeriesDescription": "PDFF (%), research use only",
            "ImageType": ["DERIVED", "SECONDARY", "PDFF"],
            "Modality": "MR",
            "Manufacturer": "imrd-device",
            "ScanningSequence": "RM",
            "SequenceVariant": "NONE",
            "EchoTime": None,
            "ContentDate": now.strftime("%Y%m%d"),
            "ContentTime": now.strftime("%H%M%S"),
            "RescaleSlope": _PERCENT_PER_COUNT,
            "RescaleIntercept": 0,
            "RescaleType": "%",
            "WindowCenter": 50,
            "WindowWidth": 100,
        }
        for keyword, value in own.items():
            setattr(image, keyword, value)
        image.set_pixel_data(np.rint(pdff[:, :, index].T / _PERCENT_PER_COUNT).astype(np.int16), "MONOCHROME2", 16)
        yield image
