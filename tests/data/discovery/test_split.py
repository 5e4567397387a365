import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.data.dataset import Sample
from lanseg.data.discovery.split import make_split
from tests.data.files import names


def split(paths, share=0.1):
    return make_split([Sample(path, path) for path in paths], share)


@given(st.lists(st.integers(3, 30), min_size=2, max_size=12), st.floats(0.05, 0.2), st.randoms())
def test_a_split_is_whole_on_both_sides_and_independent_of_order(sizes, share, random):
    paths = [f"drive{drive}/{frame}.jpg" for drive, size in enumerate(sizes) for frame in range(size)]
    train, val, _ = split(paths, share)
    assert train and val
    assert names([*train, *val]) == sorted(paths)
    assert not {each.name.split("/")[0] for each in train} & {each.name.split("/")[0] for each in val}
    assert names(split(random.sample(paths, len(paths)), share)[1]) == names(val)


def test_a_group_outranks_the_folder():
    samples = [
        Sample(path := f"r{record}/camera{camera}/{frame}.jpg", path, group=f"r{record}")
        for record in range(10)
        for camera in (5, 6)
        for frame in range(3)
    ]
    _, val, note = make_split(samples, 0.1)
    assert len(val) == 6
    assert {sample.group for sample in val} == {note.split()[-1].rstrip(".")}


def test_a_flat_folder_goes_by_prefix():
    _, val, _ = split([f"clip{clip}_frame_{frame:03}.jpg" for clip in range(10) for frame in range(7)])
    assert len(val) == 7
    assert len({sample.name.split("_")[0] for sample in val}) == 1


@pytest.mark.parametrize("pattern", ["{}.jpg", "images/{}_Camera_5.jpg"])
def test_one_sequence_gives_a_contiguous_stretch(pattern):
    _, val, _ = split([pattern.format(frame) for frame in range(1, 121)])
    assert [sample.name for sample in val] == [pattern.format(frame) for frame in range(109, 121)]


def test_one_stray_folder_is_not_the_whole_validation_set():
    assert len(split(["extra/a.jpg", *(f"drive/{frame}.jpg" for frame in range(200))])[1]) == 20


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("share", [0.01, 0.99])
def test_a_few_images(count, share):
    train, val, _ = split([f"{frame}.jpg" for frame in range(count)], share)
    assert train and val and len(train) + len(val) == count


def test_repeats_of_an_image_stay_together():
    train, val, _ = split([f"{frame}.jpg" for frame in range(10)] * 3)
    assert (len(train), names(val)) == (27, ["9.jpg"] * 3)


@pytest.mark.parametrize(("count", "share", "held"), [(20, None, 4), (70, None, 10), (300, None, 30), (20, 0.1, 2)])
def test_a_small_set_holds_out_more_unless_its_share_is_stated(count, share, held):
    assert len(make_split([Sample(f"{n}.jpg", f"{n}.jpg") for n in range(count)], share)[1]) == held
