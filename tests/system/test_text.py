import pytest

from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of, read_text

CHINESE, FRENCH = "背景\n实线\n虚线\n", "fond\nligne continue\nflèche\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CHINESE, each) for each in ("utf-8", "utf-8-sig", "utf-16", "gbk")),
        *((each, "cp1252") for each in (FRENCH, "Fußgänger", "bakgrund\növergångsställe\n")),
        *((each, "gbk") for each in ("background\n线\n", "背景\n白色实线\n")),
        *((each, "utf-8") for each in ("", "background\nразметка\n", "Ä\nÖ\n", "\u200ba\n", "créé\n", "left→")),
    ],
)
def test_text_reads_the_same_in_every_encoding(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


def test_bytes_that_are_no_text_are_refused_by_name(tmp_path):
    (tmp_path / "a.txt").write_bytes(bytes(range(256)))
    with pytest.raises(LansegError, match=r"a\.txt is not text"):
        read_text(tmp_path / "a.txt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_an_opening_shows_a_format_in_any_encoding(tmp_path, encoding):
    (tmp_path / "a.json").write_bytes(('{"shapes": ["白色实线", ' * 9000).encode(encoding))
    assert opening_of(tmp_path / "a.json").startswith('{"shapes": ["')
