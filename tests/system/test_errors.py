import errno
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.system.errors import explain_os_error, quoted
from lanseg.system.files import replacing, require_room


@given(st.lists(st.text(" '\"$;*\\\na车-"), max_size=4))
def test_a_printed_command_gives_back_its_words(words):
    assert shlex.split(quoted(*words)) == words


def test_only_what_needs_it_is_quoted():
    assert quoted("--out", Path("runs/a"), Path("my run"), Path("-x")) == "--out runs/a 'my run' ./-x"


def test_a_failed_write_names_the_file_that_was_meant(tmp_path):
    with pytest.raises(OSError) as error, replacing(tmp_path / "mask.png") as partial:
        partial.write_bytes(b"half")
        Path("/dev/full").write_bytes(b"the rest")
    assert explain_os_error(error.value).startswith(
        f"{tmp_path / 'mask.png'}: No space left on device. The disk is full"
    )
    assert list(tmp_path.iterdir()) == []


def test_room_is_asked_of_the_disk_that_a_new_folder_will_be_on(tmp_path):
    require_room(target := tmp_path / "new" / "model.onnx", 100)
    with pytest.raises(OSError) as error:
        require_room(target, 1 << 62)
    assert (error.value.errno, error.value.filename) == (errno.ENOSPC, str(target))
