"""The manual's examples run, its links lead somewhere, and its reference pages are those of today's code."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from lanseg import cli
from lanseg.config.load import load_config
from lanseg.media.live import is_live
from lanseg.scenes import write_competition
from tests.predict.models import needs_onnx, road, save, write_dataset
from tests.predict.videos import write_video
from tests.training.runs import ROOT, fit, write_roads

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data" / "README.md"])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEED_PUBLIC_DATA = {"benchmarks.md", "starter.md"}
INSTALLERS = {"pip", "make", "python3"}  # .ci/readme.py runs the README's.
SMALL_FRAME = (423, 214)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text(encoding="utf-8"))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_pages_that_the_code_names_exist_and_the_readme_lists_them_all():
    files = [*ROOT.glob("lanseg/**/*.py"), *ROOT.glob("configs/*"), *ROOT.glob("benchmarks/*.py"), ROOT / "README.md"]
    named = {file: set(re.findall(r"docs/[\w-]+\.md", file.read_text(encoding="utf-8"))) for file in files}
    pages = {name_of(page) for page in ROOT.glob("docs/*.md")}
    assert set().union(*named.values()) == pages == named[ROOT / "README.md"]


@pytest.mark.parametrize(
    "name", ["commands.md", "configuration.md", "api.md", pytest.param("json.md", marks=pytest.mark.slow)]
)
def test_a_reference_page_is_current(name):
    generated = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["page"](name)
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == generated, "Run: python docs/make_reference.py"


@pytest.mark.parametrize("parser", cli.build_parsers(), ids=lambda parser: parser.prog)
def test_help_ends_with_examples_that_parse(parser):
    examples = parser.format_help().rpartition("examples:\n")[2].splitlines()
    assert 2 <= len(examples) <= 3
    for example in examples:
        assert example.strip().startswith(parser.prog)
        cli._parse(shlex.split(example.strip().partition("  ")[0])[1:])


def shortened(words):
    """One step at a tiny size, with no download. tests/test_recipes.py trains the large networks."""
    line = re.sub(r"--(minutes|steps) \S+", "", shlex.join(words))
    if "--resume" in words:
        return [*shlex.split(line), "--steps", "2"]
    is_small = "--weights" in words or "lanelite" in line or ":" in line
    return [*shlex.split(line), "--steps", "1", "--size", "64x32", *([] if is_small else ["--model", "lanelite"])]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the manual takes its reader to have."""
    folder = tmp_path_factory.mktemp("manual")
    write_dataset(folder / "data" / "lanes")
    write_roads(folder / "data" / "other", classes=("background", "lane"))
    for name in ("road.jpg", "photos/a.jpg", "photos/b.jpg"):
        save(folder / name, road(0, (256, 144))[0])
    write_video(folder / "clip.mp4", [road(seed, (128, 72))[0] for seed in range(22)])
    for name in ("data/tusimple/clips/1/20.jpg", "data/CULane/driver_1/00000.jpg"):
        save(folder / name, road(50, (256, 144))[0])
    record = {"raw_file": "clips/1/20.jpg", "h_samples": [100, 120, 140], "lanes": [[90, 70, 50]]}
    (folder / "data/tusimple/test_label.json").write_text(json.dumps(record))
    (folder / "data/CULane/driver_1/00000.lines.txt").write_text("50 140 70 120 90 100")
    (folder / "data/CULane/list").mkdir()
    (folder / "data/CULane/list/test.txt").write_text("/driver_1/00000.jpg")
    # Even at this size starter-paint finds the lines, which the int8 export needs.
    tiny = ["--weights", "starter-paint", "--steps", 1, "--size", "64x32"]
    fit(*tiny, "--data", folder / "data/lanes", "--out", folder / "runs/first")
    shutil.copytree(folder / "runs/first", folder / "runs/second")
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("*.mp4", "lanseg-source"))
    return folder


def confirm_drafts(folder):
    """What a person does in LabelMe."""
    for file in Path(folder).glob("*.json"):
        line = {"label": "lane", "shape_type": "linestrip", "points": [[30, 70], [60, 30]]}
        file.write_text(json.dumps({**json.loads(file.read_text()), "flags": {}, "shapes": [line]}))


def run_command(line, monkeypatch, only_parse):
    program, *words = shlex.split(re.sub(r"^python tools/(train|infer)\.py", r"lanseg \1", line), comments=True)
    if program == "cd":
        monkeypatch.chdir(words[0])
    elif program == "labelme":
        confirm_drafts(words[0])
    elif program == "python":
        assert words[0] == "-m" or (ROOT / words[0]).is_file()
    elif program != "lanseg":
        assert program in INSTALLERS
    else:
        arguments = cli._parse(words)
        if only_parse or arguments.command == "doctor" or any(map(is_live, words)):
            return
        if arguments.command == "export":
            needs_onnx()
        if arguments.command != "train":
            assert cli.main(words) == 0, line
            return
        if arguments.out and not arguments.resume:
            shutil.rmtree(arguments.out, ignore_errors=True)
        fit(*shortened(words[1:]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if {"sh", "python", "yaml"} & dict(blocks(page)).keys()], ids=name_of
)
def test_the_examples_of_a_page_run_from_top_to_bottom(page, files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if page.name == "baidu.md":
        write_competition(Path("data/baidu"), size=SMALL_FRAME, frames=1, test_frames=1)
    for _, text in blocks(page):
        if named := re.match(r"# (\w+\.yaml)\n", text):
            Path(named[1]).write_text(text, encoding="utf-8")
    for language, text in blocks(page):
        if language == "sh":
            for line in filter(None, text.replace("\\\n", "").replace(" PATH ", " data/lanes ").splitlines()):
                run_command(line, monkeypatch, only_parse=page.name in NEED_PUBLIC_DATA)
        elif language == "python":
            text = text.replace("steps=200", 'steps=1, size=(64, 32), devices="cpu"')
            exec(text.replace("size=(3384, 1710)", f"size={SMALL_FRAME}, frames=1"), {})
        elif language == "yaml" and not text.startswith("# camera.yaml"):
            Path("example.yaml").write_text(text, encoding="utf-8")
            load_config("example.yaml")
