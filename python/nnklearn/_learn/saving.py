"""Fitted state as dictionaries of arrays, so that a pickle names no private class.

The tags below and the classes' field names are therefore part of the saved format.
"""

from dataclasses import fields
from typing import Any

from nnklearn._learn.classes import Softmax
from nnklearn._learn.columns import Encoder
from nnklearn._learn.maps import Map
from nnklearn._learn.model import Model, Role
from nnklearn._learn.plain import Plain
from nnklearn._learn.pool import Pool
from nnklearn._learn.ramps import Ramps
from nnklearn._learn.values import Blend, Spread
from nnklearn._learn.views import View

_CLASSES = {
    "encoder": Encoder,
    "ramps": Ramps,
    "plain": Plain,
    "map": Map,
    "pool": Pool,
    "view": View,
    "role": Role,
    "softmax": Softmax,
    "blend": Blend,
    "spread": Spread,
    "model": Model,
}
_TAGS = {cls: tag for tag, cls in _CLASSES.items()}


def plain(value: Any) -> Any:
    if tag := _TAGS.get(type(value)):
        names = [one.name for one in fields(value) if one.compare]  # The others are mere room.
        return {"is": tag} | {name: plain(getattr(value, name)) for name in names}
    return [plain(one) for one in value] if isinstance(value, list) else value


def restored(saved: Any) -> Any:
    if isinstance(saved, dict) and "is" in saved:
        parts = {name: restored(one) for name, one in saved.items() if name != "is"}
        return _CLASSES[saved["is"]](**parts)
    return [restored(one) for one in saved] if isinstance(saved, list) else saved
