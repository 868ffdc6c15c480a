"""Plain data that is stored or sent: MessagePack, with arrays in NumPy's format. Never a pickle."""

import io
from typing import Any, Self

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict

_ARRAY_CODE = 1


def _pack_array(array: np.ndarray) -> msgpack.ExtType:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return msgpack.ExtType(_ARRAY_CODE, buffer.getvalue())


def _unpack_array(code: int, data: bytes) -> Any:
    return np.load(io.BytesIO(data), allow_pickle=False)


class Record(BaseModel):
    """Frozen fields, which may be arrays, bytes or other records."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    def pack(self) -> bytes:
        return msgpack.packb(self.model_dump(), default=_pack_array)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls.model_validate(msgpack.unpackb(data, ext_hook=_unpack_array))
