"""Plain data that is stored or sent: MessagePack, with each array as (type, shape, bytes). Never a pickle."""

from typing import Any, Self

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict

_ARRAY_CODE = 1


def _pack_array(array: np.ndarray) -> msgpack.ExtType:
    return msgpack.ExtType(_ARRAY_CODE, msgpack.packb([array.dtype.str, array.shape, array.tobytes()]))


def _unpack_array(code: int, packed: bytes) -> Any:
    dtype, shape, data = msgpack.unpackb(packed)
    return np.frombuffer(bytearray(data), dtype).reshape(shape)


class Record(BaseModel):
    """Frozen fields, which may be arrays, bytes or other records."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    def pack(self) -> bytes:
        return msgpack.packb(self.model_dump(), default=_pack_array)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls.model_validate(msgpack.unpackb(data, ext_hook=_unpack_array))
