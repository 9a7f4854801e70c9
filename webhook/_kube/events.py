"""What a watch reads from its events, whatever their kind of object."""

import msgspec

from webhook._model.decoding import decoder
from webhook._model.objects import Key
from webhook._model.wire import Shape


class WatchEvent(Shape):
    type: str
    object: msgspec.Raw


class _Identity(Shape):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Identified(Shape):
    metadata: _Identity


decode_event = decoder(WatchEvent)
_decode_identity = decoder(_Identified)


def identify(raw: msgspec.Raw) -> tuple[Key, str]:
    """The key and the resourceVersion of any object."""
    identity = _decode_identity(raw).metadata
    return Key(identity.namespace, identity.name), identity.resource_version
