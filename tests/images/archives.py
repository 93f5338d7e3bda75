"""Small CT series with the SEG, RTSTRUCT and enhanced files of an archive, written without the package."""

import highdicom
import numpy as np
import pydicom
from pydicom.sr.codedict import codes

from tests.images.scans import AFFINE, TO_LPS, item, series

_STUDY = {
    **{"PatientID": "p1", "PatientName": "Test^Case", "PatientBirthDate": "", "PatientSex": "F", "StudyID": "1"},
    **{"StudyInstanceUID": "1.2.9", "StudyDate": "20240102", "StudyTime": "", "AccessionNumber": ""},
    **{"FrameOfReferenceUID": "1.2.8", "ReferringPhysicianName": "", "SliceThickness": 3, "Modality": "CT"},
    **{"SOPClassUID": pydicom.uid.CTImageStorage, "RescaleSlope": 1, "RescaleIntercept": 0},
    **{"WindowCenter": 40, "WindowWidth": 400, "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"]},
}


def ct(folder, values, affine=AFFINE, **tags):
    return series(folder, values.astype(np.int16), affine, **_STUDY | tags)


def slices_of(folder):
    """In the order of their third axis, if that points up."""
    return sorted(map(pydicom.dcmread, folder.glob("IM*")), key=lambda each: each.ImagePositionPatient[2])


def seg(path, images, structures, kind="BINARY", **options):
    """`structures` gives each name's voxels, with the axes of the series: across, down and slices."""
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(structures, 1)
    ]
    frames = np.stack([each.T for each in structures.values()], axis=-1)
    uids = (highdicom.UID(), 2, highdicom.UID(), 1)
    highdicom.seg.Segmentation(images, frames, kind, segments, *uids, "a", "b", "c", "d", **options).save_as(path)
    return path


def rtstruct(path, structures, affine=AFFINE, series_uid="1.2.3", kind="CLOSED_PLANAR", first=1):
    """`structures` gives each name's contours, as points in voxels."""
    file, lps = pydicom.Dataset(), TO_LPS @ affine
    file.SOPClassUID, file.SOPInstanceUID, file.Modality = pydicom.uid.RTStructureSetStorage, "1.2.7", "RTSTRUCT"
    study = item(RTReferencedSeriesSequence=item(SeriesInstanceUID=series_uid))
    file.ReferencedFrameOfReferenceSequence = item(RTReferencedStudySequence=study)
    file.StructureSetROISequence, file.ROIContourSequence = [], []
    for number, (name, contours) in enumerate(structures.items(), first):
        places = [(np.array(each) @ lps[:3, :3].T + lps[:3, 3]).round(4) for each in contours]
        drawn = [
            item(ContourGeometricType=kind if len(each) > 1 else "POINT", ContourData=each.ravel().tolist())[0]
            for each in places
        ]
        file.StructureSetROISequence += item(ROINumber=number, ROIName=name)
        file.ROIContourSequence += item(ReferencedROINumber=number, ContourSequence=drawn)
    file.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)
    return path


def box(x, y, slices):
    """Contours along the outer edges of the voxels [x[0]:x[1], y[0]:y[1]]."""
    (left, right), (top, bottom) = np.array([x, y]) - 0.5
    return [[(left, top, z), (right, top, z), (right, bottom, z), (left, bottom, z)] for z in slices]


def enhanced(path, images):
    """One file with a frame for each slice, in the order given, and each with its own rescale."""
    file = pydicom.Dataset()
    for name, value in _STUDY.items():
        if not name.startswith(("Rescale", "Window", "Slice")):
            setattr(file, name, value)
    file.SOPClassUID, file.SeriesInstanceUID, first = pydicom.uid.EnhancedCTImageStorage, "1.2.3", images[0]
    file.set_pixel_data(np.stack([each.pixel_array + np.int16(n) for n, each in enumerate(images)]), "MONOCHROME2", 16)
    file.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=first.PixelSpacing, SliceThickness=3),
        PlaneOrientationSequence=item(ImageOrientationPatient=first.ImageOrientationPatient),
        FrameVOILUTSequence=item(WindowCenter=40, WindowWidth=400),
    )
    file.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=each.ImagePositionPatient),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-n, RescaleType="HU"),
        )[0]
        for n, each in enumerate(images)
    ]
    file.save_as(path, enforce_file_format=True)
    return path
