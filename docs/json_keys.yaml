# What the keys of lanseg's JSON outputs mean. make_reference.py matches them with real outputs, and writes json.md.
Lanes:
  about: >
    `lanseg infer` writes this for each image, and as one line for each frame of a video. The keys in metres come with
    `--lane-width` or `--camera`. A live source adds `dropped`, the number of frames skipped so far.
  keys:
    image: The image's path as you gave it. Of an absolute path, only the part below the input.
    video: The video's path, like `image`. Only `--json` prints it.
    frame: In a video, the frame's number, from 0.
    width: The frame's width in pixels.
    height: The frame's height in pixels.
Each lane:
  about: These are the objects in `lanes`.
  keys: {}
The training log:
  about: "`metrics.jsonl` in a run folder has a row for each step."
  keys:
    step: The step's number, from 1.
    samples: The number of images trained on so far.
    seconds: The training time so far.
    lr: The learning rate.
    loss: The loss, or `null` if the step was skipped.
    train_iou: "On some rows: the IoU of recent training batches, at the network's size."
    data_wait: "On some rows: the fraction of recent time that a device waited for samples."
    val: "After a validation: its [scores](#scores). Lane scores come with line labels, or with `train.best_by=lane_f1`."
Scores:
  about: >
    `lanseg eval --json` prints this, and `lanseg.evaluate` returns it with `notes`. On TuSimple, CULane and CurveLanes, it adds the
    official keys below, with a prefix, such as `tusimple_accuracy` and `culane_f1`. With `--format apollo`, it has only the pixel
    scores of the 18 official classes.
  keys:
    iou: Each class's IoU, over all pixels of the set. `null` for a class in neither the labels nor the predictions.
    miou: The mean of those IoUs.
    foreground_miou: The same mean without the background.
    predicted_pixels: The number of pixels predicted as each class.
    lane_precision: The fraction of the predicted lanes that are true.
    lane_recall: The fraction of the true lanes that were found.
    lane_f1: Their harmonic mean. `null` if there are no lanes on either side.
    lane_tp: The number of lanes found.
    lane_fp: The number of false lanes.
    lane_fn: The number of lanes missed.
    by_data: "With several data sets: these scores for each set, by its name."
    files: "With `--out`: the files that were written."
TuSimple's score:
  about: "`lanseg eval --format tusimple --json` prints these means over the images."
  keys:
    accuracy: The fraction of rows at which a true lane's best match is within the tolerance.
    fp: The fraction of the predicted lanes that are false.
    fn: The fraction of the true lanes that were missed.
CULane's and CurveLanes' scores:
  about: >
    `lanseg eval --json` prints this with `--format culane` or `curvelanes`. CULane adds `scenes`, with the same keys for each list in
    `list/test_split/`.
  keys:
    tp: The number of lanes found.
    fp: The number of false lanes.
    fn: The number of lanes missed.
    precision: The fraction of the predicted lanes that are true.
    recall: The fraction of the true lanes that were found.
    f1: Their harmonic mean.
Comparisons:
  about: "`lanseg compare --json` prints this."
  keys:
    images: The number of frames scored.
    sequences: The number of clips that they come from.
    models: "For each model: `name`, `scores`, `milliseconds` for the network on one frame, `bytes`, `size` and `curves`."
    differences: "For each later model and each score: `model`, `baseline`, `score`, `difference`, `interval` and `verdict`."
    recipes: "For each group of runs that differ only in their seed: `models` as indices, `seeds`, and `scores` with `mean`, `std`, `min` and `max`."
    recipe_differences: As `differences`, between those groups.
    settings: Each config key that differs, with each model's value.
    frames: "The frames on which the models differ most: `name`, and each model's frame score in `scores`."
    files: "With `--out`: the page that was written."
Data checks:
  about: "`lanseg check --json` prints this, and `lanseg.check` returns it."
  keys:
    ok: Whether the data can be trained on as it is.
    root: The data set's folder.
    format: The format that was detected.
    decisions: >
      How it was read. `format`, `names`, `values`, `colors`, `background`, `ignored`, `shapes`, `bit_depth` and `split` are text or
      `null`. `kinds` and `flip_pairs` are as in the config. `passed_over` lists skipped files, as `reason`, `count` and `examples`.
    counts: The number of samples in each split.
    classes: "For each class: `name`, `pixels`, their fraction as `share`, `train_images` and `val_images`."
    whole_lanes: Whether the labels are whole lanes, and not paint.
    bad: "Each bad sample: its `name` and `problem`."
    errors: Other reasons why it cannot be trained on.
    notes: Warnings.
    duplicates: Training images that are skipped as exact copies of validation or test images.
    near_duplicates: The same for near copies.
    frame: The most common image size.
    suggested_crop_top: The number of rows above all markings.
    crop_top: The crop that `sizes` was measured with.
    sizes: "For each candidate `size`: the `best_iou` that a perfect network could reach, and the devices that it is the default on."
    contact_sheet: The path of a picture of some labelled frames.
    sets: "With several data sets: each set's own report, by its name. The other keys then hold totals, or `null`."
Exports:
  about: "`lanseg.export` returns this."
  keys:
    path: The export.
    format: "`onnx` or `paddle`."
    bytes: Its size.
    checked_on: The frames on which it was compared with the checkpoint.
    lane_iou: The IoU between their masks.
    max_difference: The largest difference between their probabilities.
    int8: "With `int8=True`: the IoU, size and speed of both forms."
    notes: Warnings.
