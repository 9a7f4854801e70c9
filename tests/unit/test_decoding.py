"""JSON that nests deeper than Python recurses."""

import json
import random

import msgspec
import pytest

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
