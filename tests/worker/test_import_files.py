import numpy as np
import pytest

from tsdar.errors import InputError
from tsdar.spec import DynamicsSpec
from tsdar_worker.messages import ImportOrder, InputFile
from tsdar_worker.tasks.import_files import _Request, read_here


@pytest.mark.parametrize(("sound", "damaged"), [(b"2)", b"2 "), (b"'descr'", b"[1,2,3]"), (bytes(48), b"")])
def test_a_damaged_feature_array_is_refused(tmp_path, sound, damaged):
    np.save(path := tmp_path / "a.npy", np.zeros((3, 2)))
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    order = ImportOrder(
        system_id=None,
        features=None,
        files=[(0, InputFile(name="mine", path=str(path)))],
        interval_ps=1,
        stride=None,
        campaign_interval_ps=1,
        dynamics=DynamicsSpec(),
        seed=None,
        saved_model=None,
    )
    with pytest.raises(InputError, match=r"mine is not a whole \.npy array"):
        read_here(_Request(order=order, topology=None, traits=None).pack())
