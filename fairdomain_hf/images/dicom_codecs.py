"""A pydicom plugin that decodes with imagecodecs: libjpeg-turbo, CharLS and OpenJPEG, none under the GPL."""

from functools import cache
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

NAME = "fairdomain-imagecodecs"
_CODECS = {
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    uid.HTJ2KLossless: "jpeg2k_decode",
    uid.HTJ2KLosslessRPCL: "jpeg2k_decode",
    uid.HTJ2K: "jpeg2k_decode",
}


@cache
def register() -> None:
    for syntax in _CODECS:
        if not any(NAME in plugin for plugin in get_decoder(syntax).available_plugins):
            get_decoder(syntax).add_plugin(NAME, (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def decode_frame(encoded: bytes, runner: Any) -> bytearray:
    codec = _CODECS[runner.transfer_syntax]
    coloured = runner.samples_per_pixel > 1
    # pydicom converts colours by the DICOM header, so the JPEG decoder must leave them as they are.
    options = {"colorspace": "RGB", "outcolorspace": "RGB"} if coloured and codec == "jpeg8_decode" else {}
    frame = getattr(imagecodecs, codec)(encoded, **options)
    if coloured:
        runner.set_option("planar_configuration", int(frame.shape[-1] != runner.samples_per_pixel))
    return bytearray(frame.astype(f"<u{runner.bits_allocated // 8}").tobytes())
