"""JSON that nests deeper than Python recurses."""

import json
import random

import msgspec
import pytest

from webhook._model import decoding
from webhook._model.decoding import decoder

DEEP = '{"]\\"":[' * 20_000 + "]}" * 20_000


def test_everything_beside_the_deep_part_is_kept():
    rng = random.Random(1)
    for _ in range(10):
        texts = ["".join(rng.choices('[]{}"\\,é', k=8)) for _ in range(50)]
        document = {"before": texts, "deep": ["DEEP", "DEEP"], "after": {"texts": texts}}
        decoded = decoder(dict)(json.dumps(document).replace('"DEEP"', DEEP).encode())
        assert len(decoded["deep"]) == 2
        assert decoded | {"deep": None} == document | {"deep": None}


def test_deep_json_that_is_cut_off_is_a_decoding_error():
    with pytest.raises(msgspec.DecodeError):
        decoder(dict)(DEEP[:-30_000].encode())


def test_any_amount_of_deep_managed_fields_is_read_without_following_its_brackets(monkeypatch):
    monkeypatch.setattr(decoding, "_MAX_BRACKETS", 0)
    deep = '{"k:{\\"a\\":[1]}":' * 20_000 + "{}" + "}" * 20_000
    annotations = {"note": '"managedFields":[{"a": 1}]'}
    metadata = {"managedFields": [{"fieldsV1": "DEEP"}] * 2, "annotations": annotations}
    text = json.dumps([metadata] * 2, separators=",:").replace('"DEEP"', deep)
    assert decoder(list)(text.encode()) == [{"managedFields": [], "annotations": annotations}] * 2


def test_a_text_of_nothing_but_brackets_is_refused():
    with pytest.raises(msgspec.DecodeError, match="nests too deeply for its size"):
        decoder(list)(b"[" * 3_000_000 + b"]" * 3_000_000)
