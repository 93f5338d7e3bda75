"""The same scan gets the same greys by every route, and a model keeps the rule that it was trained with."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import tifffile
import torch
import transformers
from datasets import Dataset
from PIL import Image

from fairdomain_hf import InputError, evaluate_model, load_dataset, predict, train, wrap
from fairdomain_hf.data import describe
from fairdomain_hf.images import is_volume, read_image, read_mask, read_volume
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.models.processing.stock_processor import StockProcessor
from tests.images.scans import dicom, item, nifti, nrrd_file, series

UPRIGHT = np.diag([-0.8, -0.8, 5, 1])
CT = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
SOFT_TISSUE = {"WindowCenter": 40, "WindowWidth": 400}
# Air, fat, liver and bone. From -160 to 240, fat is 60/400 of the way and liver 220/400.
UNITS, GREYS = np.array([-1000, -100, 60, 1200], np.int16), np.array([0, 38, 140, 255])
TISSUES = np.random.default_rng(0).integers(4, size=(3, 8, 10))  # slices, rows, columns
MR = (np.random.default_rng(1).integers(300, size=(3, 8, 10)) * np.array([1, 2, 4])[:, None, None]).astype(np.uint16)


def ct_series(folder, **tags):
    return series(folder, (UNITS[TISSUES] + 1024).T, UPRIGHT, **CT | tags)


def slices_of(folder):
    return sorted(folder.iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2])


def rows_of(folder, files, **options):
    pd.DataFrame({"file_name": files, "split": "train"}).to_csv(folder / "table.csv", index=False)
    return load_dataset(folder / "table.csv", **options)["train"]


def brighter_than_half():
    layer = torch.nn.Conv2d(1, 1, 1)
    torch.nn.init.ones_(layer.weight), torch.nn.init.constant_(layer.bias, -0.5)
    return wrap(layer, task="segmentation", class_names=["background", "bright"], image_size=80)


def test_ct_has_the_same_greys_by_every_route(tmp_path):
    folder = ct_series(tmp_path / "ct", WindowCenter=[40, -600], WindowWidth=[400, 1500])
    by_name, by_folder = rows_of(tmp_path, slices_of(folder)), rows_of(tmp_path, [folder])
    kept = describe(by_name).grey_scaling
    assert kept == describe(by_folder).grey_scaling == "window:40,400"
    units = np.where(TISSUES == 0, -3024, UNITS[TISSUES]).astype(np.int16)
    routes = [
        read_volume(folder),
        [read_image(path) for path in slices_of(folder)],
        *([np.asarray(row["image"]) for row in rows] for rows in (by_name, by_folder)),
        read_volume(nifti(tmp_path / "ct.nii.gz", units.T, UPRIGHT), kept),
        read_volume(nrrd_file(tmp_path / "ct.nrrd", units.T.astype(np.float32), UPRIGHT), kept),
        [read_image(plane, kept) for plane in units],
    ]
    for found in routes:
        assert np.array_equal(found, GREYS[TISSUES])


def test_ct_that_states_no_window_asks_for_one(tmp_path):
    folder, units = ct_series(tmp_path / "ct"), UNITS[TISSUES]
    volumes = [folder, nifti(tmp_path / "a.nii", units.T, UPRIGHT), nrrd_file(tmp_path / "a.nrrd", units.T, UPRIGHT)]
    pictures = [slices_of(folder)[0], units[0], dicom(tmp_path / "unnamed.dcm", units[0])]
    for read, sources in ((read_volume, volumes), (read_image, pictures)):
        for source in sources:
            with pytest.raises(InputError, match=r"Hounsfield units, and states no window. Give one with --window"):
                read(source)
            assert np.ptp(read(source, "robust")) == 255


@pytest.mark.parametrize("spread", [1, 300, 1000, 5000])
def test_other_signed_values_are_no_ct(spread):
    stream = np.random.default_rng(0)
    for values in (stream.normal(0, spread, (64, 64)), stream.uniform(-spread, spread, (64, 64))):
        assert np.ptp(read_image(values)) == 255


def test_cases_that_state_different_windows_need_one(tmp_path):
    folders = [ct_series(tmp_path / "a", **SOFT_TISSUE), ct_series(tmp_path / "b", WindowCenter=-600, WindowWidth=1500)]
    for files in (folders, [slices_of(folder)[0] for folder in folders]):
        with pytest.raises(InputError, match=r"one window for all cases.*-600,1500.*--window"):
            rows_of(tmp_path, files)
        with pytest.raises(InputError, match="one window for all cases"):
            predict(brighter_than_half(), files, tmp_path / "refused")
    with pytest.raises(InputError, match="one window for all cases"):
        predict(brighter_than_half(), Dataset.from_dict({"image": list(map(str, files))}), tmp_path / "refused")
    table = predict(brighter_than_half(), folders, tmp_path / "out", window="40,400").table
    assert table["size:bright"][0] == table["size:bright"][1] == pytest.approx(np.mean(TISSUES >= 2), abs=0.05)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"WindowCenter": 300, "WindowWidth": 600},
        {"VOILUTSequence": item(LUTDescriptor=("US", [256, 0, 8]), LUTData=("US", list(range(255, -1, -1))))},
        {"ModalityLUTSequence": item(LUTDescriptor=("US", [256, 0, 16]), LUTData=("US", [n * n for n in range(256)]))},
    ],
)
@pytest.mark.parametrize("values", [MR, (MR // 5).astype(np.uint8)])
def test_mr_slices_have_the_same_greys_by_folder_as_by_name(tmp_path, photometric, tags, values):
    folder = series(tmp_path / "mr", values.T, UPRIGHT, photometric=photometric, Modality="MR", **tags)
    assert np.array_equal(read_volume(folder), [read_image(path) for path in slices_of(folder)])


def test_a_rule_learned_from_one_format_holds_for_the_other_or_stops(tmp_path):
    folder = series(tmp_path / "mr", MR.T, UPRIGHT, Modality="MR", WindowCenter=300, WindowWidth=600)
    volume = nifti(tmp_path / "mr.nii", MR.T, UPRIGHT)
    assert [describe(rows_of(tmp_path, [path])).grey_scaling for path in (volume, folder)] == ["volume", "dicom"]
    low, high = np.percentile(MR, [0.5, 99.5])
    for path in (volume, folder):
        assert np.array_equal(read_volume(path, "volume"), np.rint(np.clip((MR - low) / (high - low), 0, 1) * 255))
    with pytest.raises(InputError, match="Name the folder"):
        read_image(slices_of(folder)[0], "volume")
    with pytest.raises(InputError, match="Name the DICOM files"):
        read_volume(volume, "dicom")


def test_a_window_holds_for_8_bits_from_a_scanner(tmp_path):
    values = np.tile(np.array([80, 100, 120, 140], np.uint8), (4, 1))
    path = dicom(tmp_path / "a.dcm", values, WindowCenter=110.5, WindowWidth=61)
    assert read_image(path)[0].tolist() == [0, 85, 170, 255]
    for source in (path, nifti(tmp_path / "a.nii", values.T[..., None], UPRIGHT)):
        assert read_image(source, "window:130,100")[0].tolist() == [0, 51, 102, 153]
        assert np.array_equal(read_image(source, "deep-window:130,100"), values)
    assert np.array_equal(read_image(path, "robust"), values)


@pytest.mark.parametrize("centre", [-500, 30000])
def test_a_window_that_misses_every_pixel_is_refused(tmp_path, centre):
    folder = series(tmp_path / "mr", MR.T, UPRIGHT, WindowCenter=centre, WindowWidth=100)
    given = f"window:{centre},100"
    for read, arguments in (
        (read_volume, [folder]),
        (read_image, [slices_of(folder)[0]]),
        (read_volume, [nifti(tmp_path / "a.nii", MR.T, UPRIGHT), given]),
        (read_image, [MR[0], given]),
    ):
        with pytest.raises(InputError, match=r"misses them all.*--window"):
            read(*arguments)


def test_a_slice_of_air_is_black(tmp_path):
    air = np.random.default_rng(0).integers(10, 40, (8, 8)).astype(np.int16)
    assert not read_image(dicom(tmp_path / "a", air, **CT, **SOFT_TISSUE)).any()


@pytest.mark.parametrize("factor", [1, 256, 257])
@pytest.mark.parametrize("scaling", ["auto", "window:40,400"])
def test_a_colour_table_gives_its_colours_whichever_an_image_uses(tmp_path, factor, scaling):
    colours = np.random.default_rng(0).integers(256, size=(256, 3)).astype(np.uint8)
    colours[:4] = [[90, 100, 110], [120, 100, 80], [100, 100, 100], [60, 70, 130]]
    indices, table = TISSUES[0].astype(np.uint8), colours.T.astype("<u2") * factor
    tags = {}
    for name, entries in zip(("Red", "Green", "Blue"), table, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = ("US", [256, 0, 16])
        tags[f"{name}PaletteColorLookupTableData"] = ("OW", entries.tobytes())
    dicom(tmp_path / "a.dcm", indices, "PALETTE COLOR", **tags)
    picture = Image.fromarray(indices)
    picture.putpalette(colours.tobytes())
    picture.save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "8.tif", indices, photometric="palette", colormap=table)
    deep_table = np.pad(table, ((0, 0), (0, 65536 - 256)))
    tifffile.imwrite(tmp_path / "16.tif", indices.astype(np.uint16), photometric="palette", colormap=deep_table)
    for path in tmp_path.iterdir():
        assert np.array_equal(read_image(path, scaling), colours[indices]), path.name


@pytest.mark.parametrize("name", ["0", "last"])
@pytest.mark.parametrize("series_id", ["1.2.3", "1.2.4"])
def test_a_localizer_is_no_slice_of_its_series(tmp_path, name, series_id):
    folder = ct_series(tmp_path / "ct", **SOFT_TISSUE)
    place = {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1], "ImagePositionPatient": [0, 0, 0]}
    kind = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    dicom(folder / name, MR[0].T, ImageType=kind, SeriesInstanceUID=series_id, **CT, **place)
    assert is_volume(folder) and np.array_equal(read_volume(folder), GREYS[TISSUES])
    assert len(predict(brighter_than_half(), tmp_path, tmp_path / "out").table) == 1


@pytest.mark.parametrize(("stored", "kept"), [("robust", "robust"), ("window:110,60", "deep-window:110,60")])
def test_a_processor_of_format_2_keeps_its_greys_also_when_saved_again(tmp_path, stored, kept):
    values = np.tile(np.array([80, 100, 120, 140], np.uint8), (4, 1))
    path = dicom(tmp_path / "a.dcm", values, WindowCenter=110, WindowWidth=60)
    settings = FairProcessor(4).to_dict() | {"format_version": 2, "grey_scaling": stored}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    FairProcessor.from_pretrained(tmp_path).save_pretrained(tmp_path / "again")
    again = FairProcessor.from_pretrained(tmp_path / "again")
    assert again.grey_scaling == kept and np.array_equal(again.read(path), values)


@pytest.mark.parametrize(("version", "kept"), [(2, "deep-window:40,400"), (3, "window:40,400")])
def test_a_stock_processor_that_we_saved_keeps_its_window(tmp_path, version, kept):
    stock = transformers.ViTImageProcessorPil(size={"height": 8, "width": 8})
    stock.fairdomain = {"format_version": version, "grey_scaling": "window:40,400"}
    StockProcessor(stock).save_pretrained(tmp_path)
    assert StockProcessor(transformers.ViTImageProcessorPil.from_pretrained(tmp_path)).grey_scaling == kept


def test_a_model_keeps_the_window_that_its_training_files_stated(tmp_path):
    rows, bright = [], (TISSUES >= 2).astype(np.uint8)
    for number, split in enumerate(["train", "train", "test"]):
        series(tmp_path / f"ct{number}", (UNITS[TISSUES] + 1024 + 4 * number).T, UPRIGHT, **CT, **SOFT_TISSUE)
        nifti(tmp_path / f"mask{number}.nii", bright.T, UPRIGHT)
        rows.append({"file_name": f"ct{number}", "mask_file_name": f"mask{number}.nii", "split": split})
    pd.DataFrame(rows).to_csv(tmp_path / "metadata.csv", index=False)
    quick = {"max_steps": 1, "learning_rate": 1e-6, "use_cpu": True, "bf16": False, "mask_values": "1=bright"}
    trainer = train(model=brighter_than_half(), data=tmp_path, output_dir=tmp_path / "run", **quick).trainer
    assert FairProcessor.from_pretrained(tmp_path / "run" / "model").grey_scaling == "window:40,400"

    as_lungs = ct_series(tmp_path / "lungs", WindowCenter=-600, WindowWidth=1500)
    scans = [as_lungs, nifti(tmp_path / "ct.nii", UNITS[TISSUES].T, UPRIGHT)]
    model = {"model": trainer.network, "processor": trainer.processor}
    table = predict(inputs=scans, output_dir=tmp_path / "out", window="40,400", **model).table
    first, second = (read_mask(tmp_path / "out" / name) for name in table["prediction_file_name"])
    assert np.array_equal(first, second) and np.mean(first == bright) > 0.9
    with pytest.raises(InputError, match="trained with the grey scaling window:40,400"):
        evaluate_model(data=tmp_path, output_dir=tmp_path / "other", window="-600,1500", **model)


def test_a_run_of_format_2_goes_on_with_its_greys(tmp_path):
    folder = ct_series(tmp_path / "ct")
    for window, kept in ((None, "robust"), ("40,400", "deep-window:40,400")):
        assert describe(rows_of(tmp_path, [folder], window=window, format_2_greys=True)).grey_scaling == kept


def test_real_files_are_shown_as_pydicom_shows_them():
    files = Path(pydicom.__file__).parent / "data" / "test_files"
    palette = pydicom.dcmread(files / "examples_palette.dcm")
    colours = pydicom.pixels.apply_color_lut(palette.pixel_array, palette) >> 8
    assert np.array_equal(read_image(palette.filename), colours)
    units = pydicom.dcmread(files / "CT_small.dcm").pixel_array - 1024
    expected = np.clip((units + 160) / 400, 0, 1) * 255
    assert np.abs(read_image(files / "CT_small.dcm", "window:40,400") - expected).max() <= 0.5001
