"""`--model-config` as people mistype it."""

import pytest

from fairdomain_hf.errors import InputError
from tests.trainers.tiny import prepared


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("daformer", {"dafn_restore_scale": "false"}, 'dafn_restore_scale is "false". It takes bool'),
        ("daformer", {"unknown_rate": 10}, "from 0 to 1"),
        ("daformer", {"head_dropout": "0.2"}, "from 0 to 1"),
        ("daformer", {"dilations": 6}, r"takes list\[int\]"),
        ("transunet", {"cnn": True}, "takes str"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(model, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, model, model_config=settings)
