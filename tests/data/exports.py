"""Small data sets in the layouts that labelling tools export. Each case writes one, and returns its right reading.

Every frame has a white `solid` stripe and a yellow `dashed` one, painted exactly where the label says. "counts" has
train and val only where the layout defines them. "error" lists words that the refusal must hold. Pixels are those whose
centre is inside a shape, and are exact unless "approximate" is given.
"""

import base64
import io
import json
import shutil

import numpy as np
from PIL import Image

W, H, N = 96, 64, 8
NAMES = ["background", "solid", "dashed"]
COLORS = np.array([[0, 0, 0], [250, 50, 83], [51, 221, 255]], np.uint8)
SPLITS = {"train": 6, "val": 2}
ROAD = (4, 16, 92, 64)
CASES = []


def case(function):
    CASES.append(function)
    return function


def boxes(i):
    """Left, top, right and bottom of frame i's stripes: 240 and 96 pixels."""
    return {"solid": (10 + 2 * i, 20, 16 + 2 * i, 60), "dashed": (60 + 2 * i, 30, 64 + 2 * i, 54)}


def corners(box):
    left, top, right, bottom = box
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def mask(i, values=(0, 1, 2)):
    ids = np.zeros((H, W), np.uint8)
    for number, (left, top, right, bottom) in enumerate(boxes(i).values(), 1):
        ids[top:bottom, left:right] = number
    return np.array(values, np.uint8)[ids]


def photo(i):
    noise = np.random.default_rng(i).integers(0, 30, (H, W, 1), np.uint8)
    return mask(i, [[50 + 5 * i] * 3, [225, 225, 225], [225, 200, 0]]) + noise


def palette(ids):
    picture = Image.fromarray(ids)
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0] + [9] * 753 + [224, 224, 192])
    return picture


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, (np.ndarray, Image.Image)):
        (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path, quality=95, subsampling=0)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def add_line(path, line):
    put(path, (path.read_text() if path.exists() else "") + line + "\n")


def frames(val="val"):
    return [(i, f"f{i}", "train" if i < SPLITS["train"] else val) for i in range(N)]


def expect(names=NAMES, splits=None, each=(240, 96), total=N, **more):
    pixels = dict(zip(names, [total * (W * H - sum(each)), *(total * count for count in each)], strict=True))
    return {"classes": names, "counts": {**(splits or {}), "total": total}, "pixels": pixels, **more}


def binary(splits=None, **more):
    return expect(["background", "lane"], splits, (336,), **more)


def pairs(root, values):
    for i, name, _ in frames():
        put(root / f"images/{name}.jpg", photo(i))
        put(root / f"masks/{name}.png", mask(i, values))


def yolo_row(number, box):
    return f"{number} " + " ".join(f"{x / W:.6f} {y / H:.6f}" for x, y in corners(box)) + "\n"


def yolo_rows(i):
    return "".join(yolo_row(number, box) for number, box in enumerate(boxes(i).values()))


def yolo_set(root, rows, names):
    for i, name, split in frames("valid"):
        put(root / f"{split}/images/{name}.jpg", photo(i))
        put(root / f"{split}/labels/{name}.txt", rows(i))
    put(root / "data.yaml", f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: {names}\n")


def labelme(i, image):
    shapes = [{"label": k, "points": corners(b), "shape_type": "polygon"} for k, b in boxes(i).items()]
    return {
        "version": "5.8.1",
        "flags": {},
        "shapes": shapes,
        "imagePath": image,
        "imageData": None,
        "imageHeight": H,
        "imageWidth": W,
    }


def coco(files, names=("solid", "dashed")):
    """`files` maps a frame's number to its file_name."""
    shapes = [(i, names.index(name) + 1, box) for i in files for name, box in boxes(i).items()]
    return {
        "images": [{"id": i, "file_name": name, "width": W, "height": H} for i, name in files.items()],
        "categories": [{"id": k, "name": name} for k, name in enumerate(names, 1)],
        "annotations": [
            {"id": k, "image_id": i, "category_id": c, "segmentation": [np.ravel(corners(box)).tolist()]}
            for k, (i, c, box) in enumerate(shapes, 1)
        ],
    }


def cvat_masks(root, table, colors):
    for i, name, _ in frames():
        put(root / f"JPEGImages/{name}.jpg", photo(i))
        put(root / f"SegmentationClass/{name}.png", mask(i, colors))
        put(root / f"SegmentationObject/{name}.png", mask(i, [[0, 0, 0], [128, 0, 0], [0, 128, 0]]))
        add_line(root / "ImageSets/Segmentation/default.txt", name)
    put(root / "labelmap.txt", "# label:color_rgb:parts:actions\n" + table)


def culane(root, values, folder=lambda name: name):
    for i, name, split in frames():
        tail = f"a{i % 2}.MP4/{name}"
        image, label = f"/driver_1_30frame/{tail}.jpg", f"/laneseg_label_w16/driver_1_30frame/{tail}.png"
        put(root / folder("driver_1_30frame") / f"{tail}.jpg", photo(i))
        put(root / folder("laneseg_label_w16") / f"driver_1_30frame/{tail}.png", mask(i, values(i)))
        add_line(root / folder("list") / f"{split}_gt.txt", f"{image} {label} 0 1 1 0")


def two_tasks(root, areas, lines):
    for i, name, split in frames():
        area = np.zeros((H, W), np.uint8)
        area[24:, 16 + 2 * i : 60 + 2 * i] = 255
        put(root / f"images/{split}/{name}.jpg", photo(i))
        put(root / f"{areas}/{split}/{name}.png", area)
        put(root / f"{lines}/{split}/{name}.png", mask(i, (0, 255, 255)))
    return binary(SPLITS)


def ultralytics_masks(root, values, more=""):
    for i, name, split in frames():
        put(root / f"images/{split}/{name}.jpg", photo(i))
        put(root / f"masks/{split}/{name}.png", mask(i, values))
    names = "names:\n  0: background\n  1: solid\n  2: dashed\n"
    put(root / "data.yaml", f"path: .\ntrain: images/train\nval: images/val\nmasks_dir: masks\n{names}{more}")
    return expect(splits=SPLITS)


@case
def yolo_road_covers_lines(root):
    yolo_set(
        root,
        lambda i: yolo_rows(i) + yolo_row(2, ROAD) if i % 2 else yolo_row(2, ROAD) + yolo_rows(i),
        [*NAMES[1:], "road"],
    )
    return expect([*NAMES, "road"], SPLITS, (240, 96, 88 * 48 - 336))


@case
def culane_fifth_lane(root):
    culane(root, lambda i: (0, 1 + i % 4, 5))
    return {"error": ["value 5"]}


@case
def yolo_keypoint_rows(root):
    def row(number, left, top, right, bottom):
        x = (left + right) / 2
        points = np.array([[x, (top + bottom) / 2], [right - left, bottom - top], [x, top], [x, bottom]]) / (W, H)
        return f"{number} " + " ".join(f"{value:.6f}" for value in points.ravel()) + "\n"

    yolo_set(root, lambda i: "".join(row(k, *box) for k, box in enumerate(boxes(i).values())), NAMES[1:])
    add_line(root / "data.yaml", "kpt_shape: [2, 2]")
    return {"error": ["keypoints"]}


@case
def background_255(root):
    pairs(root, (255, 6, 23))
    return {"error": ["255", "background"]}


@case
def ultralytics_label_mapping(root):
    return ultralytics_masks(root, (7, 12, 8), "label_mapping:\n  0: ignore_label\n  7: 0\n  12: 1\n  8: 2\n")


@case
def anylabeling_grey_map(root):
    pairs(root, (0, 64, 255))
    put(root / "mask_grayscale_map.json", {"type": "grayscale", "colors": {"solid": 64, "dashed": 255}})
    return expect()


@case
def cvat_two_backgrounds(root):
    cvat_masks(
        root,
        "Background:0,215,255::\nsolid:250,50,83::\ndashed:51,221,255::\nbackground:0,0,0::\n",
        [[0, 215, 255], *COLORS[1:]],
    )
    return expect()


@case
def yolo_quoted_names(root):
    for i, name, _ in frames():
        put(root / f"images/{name}{'_é' * (i % 2)}.jpg", photo(i))
        put(root / f"labels/{name}{'_%C3%A9' * (i % 2)}.txt", yolo_rows(i))
    put(root / "classes.txt", "solid\ndashed\n")
    return expect()


@case
def coco_polylines(root):
    document = coco({i: f"{name}.jpg" for i, name, _ in frames()})
    for i, name, _ in frames():
        x = 62 + 2 * i  # A line, written as a polygon that goes there and back.
        document["annotations"][2 * i + 1]["segmentation"] = [[x, 30, x, 42, x, 54, x, 54, x, 42, x, 30]]
        put(root / f"images/{name}.jpg", photo(i))
    put(root / "export.json", document)
    return expect(each=(240, 318), approximate="strokes 10 px wide, within 5%")


@case
def jpeg_lost_byte(root):
    pairs(root, (0, 255, 255))
    data = (root / "images/f3.jpg").read_bytes()  # As when git turns a CR LF inside a picture into LF.
    (root / "images/f3.jpg").write_bytes(data[:1800] + data[1801:])
    return {"error": ["f3.jpg", "damaged"]}


@case
def roboflow_png_mask(root):
    for i, name, split in frames("valid"):
        put(root / f"{split}/{name}_jpg.rf.{i:032x}.jpg", photo(i))
        put(root / f"{split}/{name}_jpg.rf.{i:032x}_mask.png", mask(i))
        put(root / f"{split}/_classes.csv", "Pixel Value, Class\n0, background\n1, solid\n2, dashed")
    return expect(splits=SPLITS)


@case
def paddlex3_class_name(root):
    for i, name, split in frames():
        put(root / f"images/{name}.jpg", photo(i))
        put(root / f"annotations/{name}.png", palette(mask(i)))
        add_line(root / f"{split}.txt", f"images/{name}.jpg annotations/{name}.png")
    put(root / "class_name.txt", "solid\ndashed\n")
    put(root / "class_name_to_id.txt", "0: _background_\n1: solid\n2: dashed\n")
    return expect(splits=SPLITS)


@case
def ultralytics_masks_dir(root):
    return ultralytics_masks(root, (0, 1, 2))


@case
def eiseg_json(root):
    for i, name, _ in frames():
        shapes = [
            {"name": label, "labelIdx": k, "color": COLORS[k].tolist(), "points": corners(box)}
            for k, (label, box) in enumerate(boxes(i).items(), 1)
        ]
        put(root / f"{name}.jpg", photo(i))
        put(root / f"label/{name}.png", mask(i))
        put(root / f"label/{name}_pseudo.png", mask(i, COLORS))
        put(root / f"label/{name}.json", shapes)
    put(root / "label/autosave_label.txt", "1 solid 250 50 83\n2 dashed 51 221 255\n")
    return expect()


@case
def anylabeling_color_map(root):
    pairs(root, COLORS)
    put(root / "mask_color_map.json", {"type": "rgb", "colors": dict(zip(NAMES[1:], COLORS[1:].tolist(), strict=True))})
    return expect()


@case
def yolop_two_mask_folders(root):
    return two_tasks(root, "da_seg_annotations", "ll_seg_annotations")


@case
def supervisely_masks(root):
    for i, name, _ in frames():
        put(root / f"ds0/img/{name}.jpg", photo(i))
        put(root / f"ds0/ann/{name}.jpg.json", {"size": {"height": H, "width": W}, "tags": [], "objects": []})
        put(root / f"ds0/masks_machine/{name}.png", mask(i))
        put(root / f"ds0/masks_human/{name}.png", np.hstack([photo(i), photo(i) // 2 + mask(i, COLORS) // 2]))
    put(root / "obj_class_to_machine_color.json", {"solid": [1, 1, 1], "dashed": [2, 2, 2]})
    put(root / "meta.json", {"classes": [{"title": name, "shape": "polygon"} for name in NAMES[1:]], "tags": []})
    return expect()


@case
def cityscapes_names(root):
    for i, _, split in frames():
        stem = f"{split}/town/town_000000_{i:06d}"
        put(root / f"leftImg8bit/{stem}_leftImg8bit.png", photo(i))
        put(root / f"gtFine/{stem}_gtFine_labelIds.png", mask(i))
        put(root / f"gtFine/{stem}_gtFine_instanceIds.png", mask(i).astype(np.uint16) * 1000)
        put(root / f"gtFine/{stem}_gtFine_color.png", mask(i, COLORS))
    return expect(["background", "class_1", "class_2"], SPLITS)


@case
def culane_doubled_folders(root):
    culane(root, lambda i: (0, 2, 3), lambda name: f"{name}/{name}")
    return expect(["background", "left_2", "left_1", "right_1", "right_2"], SPLITS, (0, 240, 96, 0))


@case
def yolo_path_key(root):
    for i, name, split in frames():
        put(root / f"datasets/paint/images/{name}.jpg", photo(i))
        put(root / f"datasets/paint/labels/{name}.txt", yolo_rows(i))
        add_line(root / f"datasets/paint/{split}.txt", f"./images/{name}.jpg")
    put(root / "paint.yaml", "path: datasets/paint\ntrain: train.txt\nval: val.txt\nnames: [solid, dashed]\n")
    return expect(splits=SPLITS)


@case
def labelme_mask_shape(root):
    for i, name, _ in frames():
        document = labelme(i, f"{name}.jpg")
        left, top, right, bottom = boxes(i)["solid"]
        patch = io.BytesIO()  # The mask fills its box, whose far corner is inclusive. Its last column is unset.
        Image.fromarray(mask(i, (0, 1, 0))[top:bottom, left : right + 1]).save(patch, "PNG")
        document["shapes"][1].update(mask=None, flags={"worn": True}, group_id=None)
        document["shapes"][0].update(
            shape_type="mask",
            points=[[left, top], [right, bottom - 1]],
            mask=base64.b64encode(patch.getvalue()).decode(),
        )
        put(root / f"{name}.jpg", photo(i))
        put(root / f"{name}.json", document)
    return expect(["background", "dashed", "solid"], each=(96, 240))


@case
def cvat_xml_polylines(root):
    xml = ""
    for i, name, _ in frames():
        put(root / f"images/{name}.jpg", photo(i))
        xml += f'<image id="{i}" name="{name}.jpg" width="{W}" height="{H}">\n'
        for label, (left, top, right, bottom) in boxes(i).items():
            x = (left + right) / 2
            xml += f'  <polyline label="{label}" occluded="0" points="{x:.2f},{top};{x:.2f},{bottom}" z_order="0"/>\n'
        xml += "</image>\n"
    labels = "".join(f"<label><name>{name}</name></label>" for name in NAMES[1:])
    meta = f"<version>1.1</version>\n<meta><task><labels>{labels}</labels></task></meta>\n"
    put(root / "annotations.xml", f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{meta}{xml}</annotations>\n')
    return expect(each=(478, 318), approximate="strokes 10 px wide, within 5%")


@case
def bdd_poly2d(root):
    for split in SPLITS:
        records = []
        for i, name, _ in (frame for frame in frames() if frame[2] == split):
            put(root / f"images/100k/{split}/{name}.jpg", photo(i))
            line = {"vertices": [[13 + 2 * i, 20], [13 + 2 * i, 60]], "types": "LL", "closed": False}
            records.append(
                {"name": f"{name}.jpg", "labels": [{"id": "0", "category": "single white", "poly2d": [line]}]}
            )
        put(root / f"labels/lane/polygons/lane_{split}.json", records)
    return {"error": ["lane_train.json"]}


@case
def labels_still_zipped(root):
    pairs(root, (0, 255, 255))
    shutil.make_archive(root / "masks", "zip", root / "masks")
    shutil.rmtree(root / "masks")
    return {"error": ["Unpack", "masks.zip"]}


@case
def labelme_export_folders(root):
    for i, name, _ in frames():
        names = ["solid"] if i % 2 else ["dashed", "solid"]  # Each folder numbers only its own classes, sorted.
        put(root / f"{name}_json/img.png", photo(i))
        put(root / f"{name}_json/label.png", palette(mask(i, [0, 1, 0] if i % 2 else [0, 2, 1])))
        put(root / f"{name}_json/label_viz.png", photo(i) // 2)
        put(root / f"{name}_json/label_names.txt", "_background_\n" + "".join(f"{each}\n" for each in names))
    return {"error": ["label_names.txt"]}
