"""Conversion between Python values and JSON. A value that JSON lacks is `{"$": tag, "value": content}`."""

import math
from collections.abc import Callable
from datetime import date, datetime, time
from typing import Any

import numpy as np

from nearkin.errors import InputError
from nearkin.storage.registry import describe_object
from nearkin.storage.saved_object import JSON_SCALAR_TYPES, SavedObject

_TEMPORAL_TYPES: dict[str, type[date | time]] = {"date": date, "datetime": datetime, "time": time}


class Encoder:
    """Encodes values as JSON, and collects their arrays in `arrays` by member name."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._names_by_id: dict[int, str] = {}

    def encode(self, value: Any) -> object:
        # Exact types, since a subclass such as a named tuple or an enum must go through the registry.
        value_type = type(value)
        content: object
        if value_type in JSON_SCALAR_TYPES or (value_type is float and math.isfinite(value)):
            return value
        if value_type is list:
            return value if set(map(type, value)) <= JSON_SCALAR_TYPES else list(map(self.encode, value))
        if value_type is dict and all(type(key) is str and key != "$" for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        if value_type is float:
            tag, content = "float", repr(value)
        elif value_type is dict:
            tag, content = "dict", [list(pair) for pair in value.items()]
        elif value_type is tuple:
            tag, content = "tuple", list(value)
        elif value_type is bytes:
            tag, content = "bytes", np.frombuffer(value, np.uint8)
        elif value_type in _TEMPORAL_TYPES.values():
            tag, content = value_type.__name__, value.isoformat()
        elif isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return self.encode(value.item())
        elif isinstance(value, np.generic):
            tag, content = "scalar", np.asarray(value)
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            tag, content = "objects", {"shape": list(value.shape), "items": value.ravel().tolist()}
        elif isinstance(value, np.ndarray):
            tag, content = "array", self._add_array(value)
        elif saved := describe_object(value):
            tag, content = saved.tag, saved.state
        elif callable(value):
            raise InputError(
                f"Cannot save {getattr(value, '__name__', value_type.__name__)}: a nearkin file holds data, "
                "never code. Name a built-in metric or weights, or a pretrained model, or fit again."
            )
        else:
            raise InputError(
                f"Cannot save a value of type {value_type.__name__}, which is not a saved type. "
                "Convert a cell or label to text or a number. "
                "For a metric of your own, write a class and use `register_metric`."
            )
        return {"$": tag, "value": self.encode(content)}

    def _add_array(self, array: np.ndarray) -> str:
        """Arrays are told apart by identity, so that one which two objects share is saved once."""
        name = self._names_by_id.setdefault(id(array), f"{len(self.arrays)}.npy")
        self.arrays[name] = array
        return name


def decode_value(value: object, read_array: Callable[[str], np.ndarray]) -> Any:
    """Invert `Encoder.encode`, except that an instance of a registered class becomes a `SavedObject`."""
    if isinstance(value, list):
        is_flat = set(map(type, value)) <= JSON_SCALAR_TYPES
        return value if is_flat else [decode_value(item, read_array) for item in value]
    if not isinstance(value, dict):
        return value
    if "$" not in value:
        return {key: decode_value(item, read_array) for key, item in value.items()}
    content = decode_value(value["value"], read_array)
    match tag := value["$"]:
        case "float":
            return float(content)
        case "dict":
            return dict(content)
        case "tuple":
            return tuple(content)
        case "bytes":
            return content.tobytes()
        case "scalar":
            return content[()]
        case "objects":
            return np.fromiter(content["items"], object).reshape(content["shape"])
        case "array":
            return read_array(content)
        case _ if tag in _TEMPORAL_TYPES:
            return _TEMPORAL_TYPES[tag].fromisoformat(content)
    return SavedObject(tag, content)
