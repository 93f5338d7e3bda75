import pickle

import numpy as np
import pandas as pd
import pytest

from fairdomain_hf import InputError
from fairdomain_hf.tables.labels import UnclearPositiveError, is_multi_label, label_classes, read_findings, read_labels
from fairdomain_hf.tables.rows import read_table

NAN = np.nan


def test_an_unclear_positive_label_has_its_own_error():
    with pytest.raises(UnclearPositiveError) as caught:
        label_classes(["dog", "cat"])
    assert pickle.loads(pickle.dumps(caught.value)).labels == ["cat", "dog"]


def test_several_findings_are_never_one_class():
    frame = pd.DataFrame({"label": ["a", "a|b"]})
    assert is_multi_label(frame) and not is_multi_label(frame[:1])
    with pytest.raises(InputError, match=r"row 1: the label 'a\|b' names several findings"):
        read_labels(frame)


@pytest.mark.parametrize(
    "text",
    [
        "label:Edema,label:Mass\n1,0\n1,1\n0,0\n",
        "Label: Edema;LABEL : mass\n1,0;0,0\n1,0;1,0\n0,0;0,0\n",
        "label:edema,label:mass\nYes,No\nTRUE,y\nfalse,absent\n",
        "id,label\n1,Edema\n2,Mass|Edema\n3,No Finding\n",
        """id,label\n1,['Edema']\n2,"['Mass', 'Edema']"\n3,[]\n""",
        "id,label\n1,edema|\n2, EDEMA | mass | edema\n3,none\n",
    ],
)
def test_findings_however_they_are_written(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert read_findings(read_table(tmp_path / "t.csv")).to_dict("list") == {"edema": [1, 1, 0], "mass": [0, 1, 0]}


@pytest.mark.parametrize(
    ("blank", "uncertain", "expected"),
    [("negative", "positive", [1, 0, 1]), ("ignore", "negative", [1, NAN, 0]), ("negative", "ignore", [1, 0, NAN])],
)
def test_blank_and_uncertain_labels_mean_what_the_user_says(blank, uncertain, expected):
    frame = pd.DataFrame({"label:a": ["1.0", "", "-1.0"], "label:b": "0"})
    np.testing.assert_array_equal(read_findings(frame, blank, uncertain)["a"], expected)
    with pytest.raises(InputError, match=r"row 1: label:a is empty.*--blank-labels"):
        read_findings(frame, None, uncertain)
    with pytest.raises(InputError, match=r"row 2: label:a is marked uncertain.*--uncertain-labels"):
        read_findings(frame, blank)


@pytest.mark.parametrize("unseen", [{"domain": ["old", "new"]}, {"to_label": ["TRUE", "FALSE"]}])
def test_rows_that_nobody_labelled_are_not_called_healthy(unseen):
    frame = pd.DataFrame({"label": ["a|b", ""], **unseen})
    for blank in (None, "negative"):
        np.testing.assert_array_equal(read_findings(frame, blank, findings=["c"]), [[0, 1, 1], [NAN] * 3])


def test_a_finding_that_is_no_yes_or_no_is_refused():
    with pytest.raises(InputError, match="row 1, label:a: it is '2'"):
        read_findings(pd.DataFrame({"label:a": [1, 2]}))


def test_lists_in_a_frame_are_findings_but_bare_flags_and_semicolons_are_refused():
    frame = pd.DataFrame({"label": [["a"], np.array(["b", "a"]), []]})
    assert is_multi_label(frame) and read_findings(frame).to_dict("list") == {"a": [1, 1, 0], "b": [0, 1, 0]}
    with pytest.raises(InputError, match="does not name its findings"):
        read_findings(pd.DataFrame({"label": ["[1, 0, 1]", "0|0|1"]}))
    with pytest.raises(InputError, match="Separate them with"):
        label_classes(["a", "b", "a; b"])


def test_a_comma_joins_findings_only_if_each_part_is_one():
    assert len(label_classes(["carcinoma", "carcinoma, ductal", "cyst"])) == 3
    with pytest.raises(InputError, match="Separate them with"):
        label_classes(["a", "b", "a, b"])
    with pytest.raises(InputError, match="Separate them with"):
        read_findings(pd.DataFrame({"label": ["a|b", "a,b"]}))


@pytest.mark.parametrize("labels", [[0, 1, "?"], [0, 1, 2, -99], ["no", "yes", "Not recorded"], [-1, 0, 1]])
def test_a_mark_for_no_label_is_no_class(labels):
    with pytest.raises(InputError, match="means no label, empty those cells"):
        label_classes(labels)
    assert label_classes([-1, 1]) == ["-1", "1"] and len(label_classes(["sound", "decayed", "missing"])) == 3


@pytest.mark.parametrize("columns", [{"label": ["a|b", "Not reported"]}, {"label:a": [1, "not recorded"]}])
def test_findings_that_were_not_recorded_are_blank(columns):
    found = read_findings(pd.DataFrame(columns), blank="ignore")
    assert found.iloc[0].eq(1).all() and found.iloc[1].isna().all()
