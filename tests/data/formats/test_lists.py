import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.data.formats.lists import read_rows
from lanseg.system.errors import LansegError
from tests.data.files import checked, everything, names, opened, save, stripes, write_pairs

IMAGE, MASK = "my images/a {}.jpg", "my masks/a {}.png"


@pytest.fixture
def root(tmp_path):
    return write_pairs(tmp_path, [stripes(1)] * 3, IMAGE, MASK)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{i} {m}\n"),
        ("\ufeffimage,label\r\n\r\n", "{i},{m}\r\n,\r\n"),
        ("", "{i}, {m}\n"),
        ("My list\n# made by hand\nimage;label\n", '"{i}";"{m}"\n'),
        ("", "{i}\t{m}\t\n"),
        ("", "/{i} /{m} 1 0 1 1\n"),
        ("", "'./{i}'  './{m}'\r"),
        (",mask_path,image_path\n", "7,{m},{i}\n"),
        ("", "/home/other/lanes/{i},/home/other/lanes/{m}\n"),
        ("", "D:\\Data sets\\{wi} D:\\Data sets\\{wm}\n"),
        ("", "data/lanes/{i} data/lanes/{m}\n"),
        ("", "{ui} {m}\n"),
    ],
)
@pytest.mark.parametrize("where", ["all.csv", "lists/all.txt"])
def test_a_messy_list_gives_the_same_samples(root, header, row, where):
    pairs = [(IMAGE.format(index), MASK.format(index)) for index in range(3)]
    rows = [row.format(i=i, m=m, wi=i.replace("/", "\\"), wm=m.replace("/", "\\"), ui=i.upper()) for i, m in pairs]
    save(root / where, header + "".join(rows))
    dataset = opened(root)
    assert dataset.format == "list"
    assert [(each.name, each.label) for each in everything(dataset)] == [(i, str(root / m)) for i, m in pairs]


STEMS = st.text("ab1_-é路 .()", min_size=1, max_size=8).map(lambda text: f"x{text}")


@given(
    st.lists(st.tuples(STEMS, STEMS), min_size=1, max_size=4),
    st.sampled_from([" ", ",", ", ", ";", "\t"]),
    st.booleans(),
)
def test_rows_survive_any_separator(tmp_path_factory, stems, separator, quoted):
    pairs = [(f"{folder}/{stem}.jpg", f"{stem}.png") for folder, stem in stems]
    text = "\n".join(separator.join(f'"{path}"' if quoted else path for path in pair) for pair in pairs)
    file = save(tmp_path_factory.getbasetemp() / "rows.txt", text.encode("utf-16"))
    assert [(row.image, row.label) for row in read_rows(file)] == pairs


def write_list(path, indices, extra=""):
    return save(path, "".join(f"{IMAGE.format(index)},{MASK.format(index)}{extra}\n" for index in indices))


def test_a_named_list_brings_its_sibling(root):
    write_list(root / "val_list.txt", [0])
    write_list(root / "train_list.txt", [1, 2])
    write_list(root / "trainval_list.txt", [0, 1, 2])
    for path in (root, root / "train_list.txt", root / "val_list.txt"):
        dataset = opened(path)
        assert (len(dataset.train), names(dataset.val)) == (2, [IMAGE.format(0)])


def test_a_split_column(root):
    text = (
        write_list(root / "all.csv", [0], ",Valid").read_text()
        + write_list(root / "all.csv", [1, 2], ",train").read_text()
    )
    assert names(opened(save(root / "all.csv", text)).val) == [IMAGE.format(0)]


def test_broken_rows_are_reported_by_line(root):
    file = write_list(root / "all.txt", range(3))
    save(file, f"{file.read_text()}\nnonsense\n{IMAGE.format(0)}\n")
    with pytest.raises(
        LansegError, match=r"(?s)(?=.*all\.txt:5: \S*nonsense is missing)(?=.*all\.txt:6: .* has no mask)"
    ):
        checked(file)


def test_a_missing_frame_is_not_replaced_by_another_sequences(tmp_path):
    write_pairs(tmp_path / "one", [stripes(1)] * 2)
    rows = [f"/far/{drive}/images/{n}.jpg /far/{drive}/masks/{n}.png\n" for drive in ("one", "two") for n in (0, 1)]
    with pytest.raises(LansegError, match="2 of 4 samples"):
        checked(save(tmp_path / "all.txt", "".join(rows)))


def test_several_lists_with_no_split_need_a_choice(root):
    write_list(root / "day.txt", [0, 1])
    write_list(root / "night.txt", [2])
    with pytest.raises(LansegError, match="several lists"):
        opened(root)
