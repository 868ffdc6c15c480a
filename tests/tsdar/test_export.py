import pytest

from tsdar.errors import InputError
from tsdar.export import make_folder


@pytest.mark.parametrize("name", ["file", "file/inside", "x" * 300], ids=["file", "in a file", "too long"])
def test_a_folder_that_cannot_be_made_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be made a folder"):
        make_folder(tmp_path / name)
