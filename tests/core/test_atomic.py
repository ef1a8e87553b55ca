import errno

import pytest

from imrd_device.core.atomic import replacing
from imrd_device.core.errors import InputError


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(OSError, match=r"No space.*/a\.txt"), replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]


def test_records_and_folders_are_never_replaced(tmp_path):
    (tmp_path / "a.imrd").write_text("data")
    for path in (tmp_path / "a.imrd", tmp_path):
        with pytest.raises(InputError), replacing(path) as scratch:
            scratch.write_text("other")
    assert (tmp_path / "a.imrd").read_text() == "data"
