"""The encodings that the manual promises, in files too short to guess them from."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from qmc_mpi.errors import InputError
from qmc_mpi.text_files import read_text

WORDS = ["Å", "1.6 Å", "H 0 0 0", "2", " ", "\n", "\x1b", "°", "±", "µ", "ångström", "# coding: latin-1"]
BEYOND_LATIN_1 = ["\N{MINUS SIGN}1.6", "H₂O⁺", "→", "水"]


def read_back(tmp_path_factory, data):
    (path := tmp_path_factory.getbasetemp() / "text_file").write_bytes(data)
    return read_text(path)


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
@given(text=st.lists(st.sampled_from(WORDS + BEYOND_LATIN_1)).map("".join))
@example(text="")
@example(text="Å")
@example(text="°2 ")
@example(text="1.6 Å水\tH 0 0 0µ")
def test_short_unicode_files_read_back(tmp_path_factory, mark, encoding, text):
    assert read_back(tmp_path_factory, (mark + text).encode(encoding)) == text


@given(text=st.lists(st.sampled_from(WORDS)).map(" ".join))
@example(text="Å")
@example(text="°")
@example(text="H 0 0 0\n" * 1000 + "# in Å")
def test_latin_1_files_read_back(tmp_path_factory, text):
    assert read_back(tmp_path_factory, text.encode("latin-1")) == text


@pytest.mark.parametrize("data", [b"\x89HDF\r\n\x1a\n\0\0", "H 0 0 0".encode("utf-16-le"), b"\xff\xfeH\0\n"])
def test_other_bytes_are_refused(tmp_path_factory, data):
    with pytest.raises(InputError, match="is not a text file"):
        read_back(tmp_path_factory, data)
