import struct

import av
import cv2
import numpy as np

from lanseg.classes import Classes
from tests.predict.models import ColourModel


def typed_model():
    return ColourModel(Classes.from_names(["background", "solid_yellow", "dashed_white"]))


def steered(places):
    """Frames for `typed_model`, at these metres to the right of a lane's centre, or with no lines for None.

    The lane is 3.6 m wide. Its left line is solid and yellow, and the others are dashed and white.
    """
    for place in places:
        image = np.full((144, 256, 3), 60, np.uint8)
        for line in () if place is None else (-1.8, 1.8, 5.4):
            ends = [(round(128 + (line - place) / 1.5 * (row - 50)), row) for row in (60, 144)]
            cv2.line(image, *ends, (255, 60, 60) if line < 0 else (60, 255, 60), 4)
        yield image


def write_video(path, images, rate=25, *, pixels="yuv420p", stamps=None, rotation=0, mirrored=False):
    with av.open(str(path), "w", options={"movflags": "+faststart"} if path.suffix == ".mp4" else {}) as container:
        stream = container.add_stream("libx264", rate, {"crf": "12", "preset": "veryfast"})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *images[0].shape[:2], pixels
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.pts = stamps[index] if stamps else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if rotation or mirrored:
        _set_matrix(path, rotation, -1 if mirrored else 1)
    return path


def _set_matrix(path, anticlockwise, across):
    """Write the display matrix into the MP4 track header, as a phone does."""
    data = bytearray(path.read_bytes())
    cos, sin = (round(part(np.radians(anticlockwise))) << 16 for part in (np.cos, np.sin))
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, cos * across, -sin, 0, sin * across, cos, 0, 0, 0, 1 << 30)
    path.write_bytes(data)


def read_video(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        facts = {
            "codec": stream.codec_context.name,
            "pixels": stream.codec_context.format.name,
            "rate": stream.average_rate,
        }
        return list(container.decode(stream)), facts
