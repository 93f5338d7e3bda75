"""`predict --reference` and `--looks`, and the gallery that shows the looks."""

import io
import re
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from fairdomain_hf import predict, wrap
from fairdomain_hf.cli import main
from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.embeddings import with_embeddings
from fairdomain_hf.inference.familiarity import Reference
from fairdomain_hf.inference.looks import LookFinder
from fairdomain_hf.inference.predictor import Predictor
from tests.images.scans import dicom
from tests.inference.stock import resnet, segformer, thresholding
from tests.inference.test_familiarity import appearances, scans

RED = (1, 0.6, 0.3)


def saved(folder, pictures):
    folder.mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number:03d}.png")
    return folder


def hidden():
    network = torch.jit.trace(torch.nn.Conv2d(3, 2, 1), torch.zeros(1, 3, 8, 8))
    return wrap(network, task="segmentation", class_names=["background", "spot"], image_size=8), None


MODELS = {
    "classifier": lambda: resnet(["normal", "sick"]),
    "segmenter": lambda: segformer(["background", "spot"]),
    "module": lambda: (thresholding(), None),
    "hidden": hidden,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", MODELS)
def test_any_model_marks_and_clusters_images_of_another_kind(tmp_path, kind):
    model, processor = MODELS[kind]()
    old, new = saved(tmp_path / "old", scans(60, 0)), saved(tmp_path / "new", [*scans(40, 1), *scans(8, 2, RED)])
    (new / "0.png").write_text("damaged")
    table = predict(model, new, tmp_path / "out", processor, reference=old, looks=3, batch_size=7).table
    assert table["unfamiliar"][:40].mean() <= 0.1 and table["unfamiliar"][40:].all()
    assert set(table["look"][40:]) == {3} and set(table["look"][:40]) == {1, 2}
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {"predictions.csv", "unreadable.csv", "masks"}


def test_each_case_gets_its_own_vector_and_a_volume_the_mean_of_its_slices():
    predictor = Predictor.load(thresholding())
    images = [np.full((8, 8), 51, np.uint8)] * 2 + [np.full((3, 8, 8), 51, np.uint8) * np.uint8([[[1]], [[3]], [[5]]])]
    images[1] = images[1] * 2
    cases = [predictor.shrink(0, image, image.ndim == 3) for image in [*images, images[0]]]
    found = with_embeddings(predictor.model, predictor.predict(cases, [predictor.context([{}])], 2))
    assert [vector.item() for *_, vector in found] == pytest.approx([0.2, 0.4, 0.6, 0.2], abs=1e-5)


def test_features_mark_what_the_pixels_do_not_and_spare_the_reference_no_more_than_new_images():
    rng, alike = np.random.default_rng(0), appearances(scans(200, 0))
    old, new = rng.normal(1, 0.3, (200, 16)), rng.normal(1, 0.3, (2000, 16))
    reference, usual = Reference(alike, old), alike.mean(0)

    def marked(features):
        return np.mean([reference.is_unfamiliar(usual, each) for each in features])

    assert 0.005 < marked(new) < 0.05 and 0.005 < marked(old) < 0.05
    assert marked(new[:50] * np.repeat([0, 2], 8)) == 1


def test_a_reference_counts_patients_and_is_refused_if_they_are_few(tmp_path):
    old = saved(tmp_path / "old", scans(38, 0))
    rows = pd.DataFrame({"file_name": sorted(map(str, old.iterdir())), "patient_id": [*range(19)] * 2})
    with pytest.raises(InputError, match="--reference has readable images of 19 patients"):
        predict(thresholding(), old, tmp_path / "out", reference=rows)
    with pytest.raises(InputError, match="--looks 40"):
        predict(thresholding(), old, tmp_path / "out", looks=40)
    assert not (tmp_path / "out").exists()


def test_memory_does_not_follow_the_number_of_vectors(tmp_path, monkeypatch):
    monkeypatch.setattr("fairdomain_hf.inference.looks._MOST_FITTED", 200)
    rng, warm = np.random.default_rng(0), LookFinder(io.BytesIO())
    for vector in np.eye(3):
        warm.add(vector)
    assert sorted(warm.columns(12)["look"]) == [1, 2, 3]
    with (tmp_path / "scratch").open("w+b") as scratch:
        finder = LookFinder(scratch)
        tracemalloc.start()
        for case in range(10_000):
            finder.add(rng.normal(size=512) + 3 * (case % 4 == 0))
        found, (_, peak) = finder.columns(2), tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 10_000 * 512 * 4 / 3
    assert found["look"].tolist() == [2, 1, 1, 1] * 2500


def test_an_audit_of_planned_labels_names_a_failing_look_and_shows_it(tmp_path):
    model, processor = resnet(["normal", "sick"])
    new = saved(tmp_path / "new", [*scans(160, 1), *scans(80, 2, RED)])
    table = predict(model, new, tmp_path / "out", processor, looks=3).table
    sick, is_red = np.arange(240) % 2 == 0, np.arange(240) >= 160
    table["score:sick"] = np.where(sick & ~is_red, 0.9, 0.1) + np.arange(240) / 1e4
    table.to_csv(tmp_path / "out/predictions.csv", index=False)
    flags = ["--attributes", "look", "--output-dir"]
    main(["plan", str(tmp_path / "out/predictions.csv"), "--labels", "200", *flags, str(tmp_path / "plan")])
    sheet = pd.read_csv(tmp_path / "plan/worklist.csv")
    sheet["label"] = ["sick" if sick[int(name[-7:-4])] else "normal" for name in sheet["file_name"]]
    sheet.to_csv(tmp_path / "plan/worklist.csv", index=False)
    main(["audit", str(tmp_path / "plan/worklist.csv"), *flags, str(tmp_path / "audit")])
    (red,) = set(table["look"][is_red])
    results = pd.read_json(tmp_path / "audit/audit.json", typ="series")["results"]
    assert {each["worst_group"] for each in results if each["verdict"] == "disparity"} == {str(red)}
    gallery = tmp_path / "audit/worst_cases.html"
    first = gallery.read_text("utf-8").split("<h2>")[1]
    typical, worst = ([*map(int, re.findall(r"(\d+)\.png", part))] for part in first.split("<h3>Worst"))
    assert first.startswith(f"Look {red} ") and first.count("data:image/jpeg") == 12
    assert typical == table["look_distance"][is_red].nsmallest(6).index.tolist()
    assert all(is_red[worst] & sick[worst]) and "Is sick, scored 0.1" in first
    assert gallery.stat().st_mode & 0o077 == 0 and ".png" not in (tmp_path / "audit/report.html").read_text("utf-8")


def test_a_segmenters_gallery_outlines_each_looks_worst_cases(tmp_path):
    pictures = [*scans(12, 1), *scans(12, 2, RED)]
    new, masks = saved(tmp_path / "new", pictures), saved(tmp_path / "m", [np.uint8(p[..., 0] > 110) for p in pictures])
    rows = pd.DataFrame({"file_name": sorted(new.iterdir()), "mask_file_name": sorted(masks.iterdir()), "look": "own"})
    table = predict(thresholding(), rows, tmp_path / "out", looks=2).table
    assert set(table["input_look"]) == {"own"}
    main(["audit", str(tmp_path / "out/predictions.csv"), "--attributes", "look", "--output-dir", str(tmp_path / "a")])
    _, *looks = (tmp_path / "a/worst_cases.html").read_text("utf-8").split("<h2>")
    assert [(each.count("data:image/jpeg"), each.count('alt="prediction"')) for each in looks] == [(6, 2)] * 2


def test_predict_writes_the_headers_and_tells_them_only_to_a_model_that_reads_them(tmp_path):
    (folder := tmp_path / "pacs").mkdir()
    for number, sex in enumerate("FM"):
        dicom(folder / f"{number}.dcm", next(scans(1, 0))[..., 0], PatientID=f"H{number}", PatientSex=sex)
    loaded = Predictor.load((stock := resnet(["normal", "sick"]))[0], processor=stock[1])
    seen, groups = [], {"sex": ["female", "male"]}
    model = loaded.model.with_dafn(groups)
    model.register_forward_pre_hook(lambda _, __, given: seen.append(given["attribute_ids"]), with_kwargs=True)
    processor = loaded.processor.replace(attribute_groups=model.config.attribute_groups)

    def told(name, **flags):
        table = predict(model, folder, tmp_path / name, processor, **flags).table
        return SimpleNamespace(table=table, differ=not torch.equal(*seen[-1]))

    found = told("default")
    assert found.differ and found.table[["patient_id", "sex"]].to_numpy().tolist() == [["H0", "F"], ["H1", "M"]]
    assert not told("stated", patient="sex=F").differ
    assert "patient_id" not in told("off", dicom_headers=False).table
    model.config.reads_headers = (
        type(model.config).from_dict(model.config.to_dict() | {"format_version": 2}).reads_headers
    )
    assert not told("stored").differ
