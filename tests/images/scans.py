"""Small DICOM, NIfTI and NRRD files, written without the package."""

from itertools import permutations, product

import nibabel
import nrrd
import numpy as np
import pydicom

# Every order and direction of three axes, as nibabel spells them.
ORIENTATIONS = [np.array([axes, signs]).T for axes in permutations(range(3)) for signs in product((1, -1), repeat=3)]
AFFINE = np.array([[0.5, 0, 0, -30], [0, 0.75, 0, 12], [0, 0, 3, 41], [0, 0, 0, 1]])
TO_LPS = np.diag([-1, -1, 1, 1])


def dicom(path, values, photometric="MONOCHROME2", bits=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(np.ascontiguousarray(values), photometric, bits or values.dtype.itemsize * 8)
    for name, value in tags.items():
        file.add_new(name, *value) if isinstance(value, tuple) else setattr(file, name, value)
    file.save_as(path, enforce_file_format=True)
    return path


def item(**tags):
    """A sequence of one item. A tuple is a value with its VR first."""
    found = pydicom.Dataset()
    for name, value in tags.items():
        found.add_new(name, *value) if isinstance(value, tuple) else setattr(found, name, value)
    return [found]


def nifti(path, values, affine, unit=None):
    file = nibabel.Nifti1Image(values, None if affine is None else np.array(affine, dtype=float), dtype=values.dtype)
    file.header.set_xyzt_units(unit)
    nibabel.save(file, path)
    return path


def nrrd_file(path, values, affine):
    lps = TO_LPS @ affine
    place = {"space": "left-posterior-superior", "space directions": lps[:3, :3].T, "space origin": lps[:3, 3]}
    nrrd.write(str(path), values, place, compression_level=1)
    return path


def series(folder, values, affine, **tags):
    """The third axis as DICOM slices, named and numbered in an order that is not theirs."""
    folder.mkdir(parents=True)
    lps, shuffled = TO_LPS @ affine, np.random.default_rng(0).permutation(values.shape[2])
    steps = np.linalg.norm(lps[:3, :3], axis=0)
    for number, index in enumerate(shuffled):
        place = {
            "SeriesInstanceUID": "1.2.3",
            "InstanceNumber": number,
            "ImageOrientationPatient": (lps[:3, :2] / steps[:2]).T.ravel().round(8).tolist(),
            "ImagePositionPatient": (lps[:3, 3] + index * lps[:3, 2]).round(5).tolist(),
            "PixelSpacing": steps[1::-1].round(8).tolist(),
        }
        dicom(folder / f"IM{number}", values[..., index].T, **place | tags)
    return folder


WRITERS = {"a.nii.gz": nifti, "a.nrrd": nrrd_file, "a": series}


def reoriented(values, affine, orientation):
    """The same thing in space, stored another way."""
    turned = nibabel.orientations.apply_orientation(values, orientation)
    return turned, affine @ nibabel.orientations.inv_ornt_aff(orientation, values.shape)


def organs(shape=(14, 12, 6), shift=0):
    """Two boxes, unlike themselves under every turn and flip."""
    mask = np.zeros(shape, dtype=np.uint8)
    mask[1 + shift : 6 + shift, 2:6, 1:3], mask[8:12, 5 + shift : 8 + shift, 2:5] = 1, 2
    return mask
