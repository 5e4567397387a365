import pytest

from lanseg.errors import LansegError
from tests.reader.files import opened, save, stripes, write_pairs


@pytest.fixture
def root(tmp_path):
    return write_pairs(tmp_path, [stripes(1, 2)] * 2)


@pytest.mark.parametrize(
    "text",
    [
        "background\nleft line\nright line\n",
        "\ufeff__ignore__\r\nbackground\r\n\r\nleft line \r\nright line",
        "left line\nright line\n",
        "id,name\n2,right line\n0,background\n1,left line\n",
        "background, left line, right line",
    ],
)
def test_a_names_file(root, text):
    save(root / "Classes.TXT", text)
    classes = opened(root).classes
    assert (classes.names, classes.flip_pairs) == (("background", "left line", "right line"), ((1, 2),))


def test_flip_pairs_are_given_by_name(root):
    classes = opened(root, classes=["road", "a", "b"], flip_pairs=[("b", "a")]).classes
    assert classes.mirror_order == [0, 2, 1]
    assert opened(root, classes="road, left, right", flip_pairs=[]).classes.flip_pairs == ()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"classes": ["lane"]}, "background is a class"),
        ({"classes": "lane"}, "background is a class"),
        ({"classes": "baidu7"}, "Did you mean"),
        ({"classes": ["lane", "background"]}, "must come first"),
        ({"classes": ["road", "a", "a"]}, "same name"),
        ({"classes": [f"c{index}" for index in range(300)]}, "limit of 254"),
        ({"flip_pairs": [("class_1", "class_9")]}, "Unknown class 'class_9'"),
        ({"flip_pairs": [("class_1", "background")]}, "distinct foreground"),
    ],
)
def test_mistakes(root, settings, cause):
    with pytest.raises(LansegError, match=cause):
        opened(root, **settings)
