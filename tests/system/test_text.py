import pytest

from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of, read_text

CHINESE, FRENCH = "背景\n实线\n虚线\n", "fond\nligne continue\nflèche\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CHINESE, each) for each in ("utf-8", "utf-8-sig", "utf-16", "gbk")),
        *((each, "cp1252") for each in (FRENCH, "Fußgänger", "bakgrund\növergångsställe\n")),
        *((each, "gbk") for each in ("background\n线\n", "背景\n实线·白\n", "背景\n實線\n")),
        *((each, "utf-8") for each in ("", "background\nразметка\n", "Ä\nÖ\n", "\u200ba\n")),
    ],
)
def test_text_reads_the_same_in_every_encoding(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


def test_bytes_that_are_no_text_are_refused_by_name(tmp_path):
    (tmp_path / "a.txt").write_bytes(bytes(range(256)))
    with pytest.raises(LansegError, match=r"a\.txt is not text"):
        read_text(tmp_path / "a.txt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
@pytest.mark.parametrize("shift", range(3))
def test_an_opening_never_ends_inside_a_character(tmp_path, encoding, shift):
    text = "x" * shift + "图片/白色实线和黄色虚线.jpg\n" * 5000
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    opening = opening_of(tmp_path / "a.txt")
    assert 20_000 < len(opening) < len(text) and text.startswith(opening)
