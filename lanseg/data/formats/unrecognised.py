"""Saying why a folder or file is in no format that is read."""

from __future__ import annotations

from lanseg.data.discovery.source import Source, probes, some_of
from lanseg.data.labels.advice import patterns_to_paste, what_is_there
from lanseg.data.labels.class_files import class_files
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of

ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", ".xz", ".bz2")

_OTHER_FORMATS = {
    '"poly2d"': "BDD100K's outlines. Download its lane masks, labels/lane/masks, beside them",
    '"geometryType"': "Supervisely's own shapes. Export the project as masks, COCO or YOLO",
    '"polygonlabels"': "Label Studio's own shapes. Export the project as COCO or YOLO",
    '"brushlabels"': "Label Studio's own brush strokes. Export the project as PNG masks",
    '"shape_attributes"': "VIA's own shapes. Export the project as COCO",
    '"file_name"': "images in COCO's form, but no annotations. Label them, and export the project again",
    '"annotations"': "no annotations. Label some images, and export the project again",
    "<bndbox>": "boxes in Pascal VOC's form, and no outlines. Export masks or polygons",
}


def explain(source: Source) -> str:
    if source.file:
        if source.file.name.lower().endswith(ARCHIVES):
            return "Unpack it first, and give its folder."
        known = "It is not a list of images and masks, a YOLO description, or a TuSimple, COCO, LabelMe or CVAT file."
        return _other_format(source) or known
    causes = [_other_format(source)]
    if archives := source.ending(*ARCHIVES):
        causes.append(f"Unpack {some_of(archives)} first.")
    if source.own_output:
        causes.append(f"What lanseg wrote there is never data: {some_of(source.own_output)}.")
    try:
        list(class_files(source, ["label_names.txt"], optional=()))
    except LansegError as error:  # No pattern would help.
        return f"{error}{what_is_there(source)}"
    if not source.images:
        return " ".join(["It has no images.", *filter(None, causes)]) + what_is_there(source)
    seen = "It has images, but no labels were found that go with them."
    return " ".join([seen, *filter(None, causes)]) + what_is_there(source) + patterns_to_paste(source)


def _other_format(source: Source) -> str:
    for file in probes(source.label_files(".json", ".xml")):
        opening = opening_of(file)
        for mark, what in _OTHER_FORMATS.items():
            if mark in opening:
                return f"{source.name(file)} holds {what}."
    return ""
