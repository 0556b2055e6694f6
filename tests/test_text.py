"""Users' text files open as any editor saves them, and no other encoding is guessed."""

import pytest
from opdiff import InputError
from opdiff.core.files import read_text

TEXT = 'title = "größe 中文 🙂"\n\nlast\n'


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (b"\xef\xbb\xbf", "utf-8"), (b"\xff\xfe", "utf-16-le"), (b"\xfe\xff", "utf-16-be")],
)
@pytest.mark.parametrize("text", [TEXT, ""], ids=["text", "empty"])
def test_the_same_text_is_read(tmp_path, text, mark, encoding, newline):
    (tmp_path / "file").write_bytes(mark + text.replace("\n", newline).encode(encoding))
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize(
    "saved",
    ["größe".encode("cp1252"), "中文".encode("gbk"), TEXT.encode("utf-16")[:-1], b"\x93NUMPY\x01\x00"],
    ids=["Windows-1252", "GBK", "UTF-16 that is cut off", "an array"],
)
def test_anything_else_is_refused(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved)
    with pytest.raises(InputError, match="is not UTF-8 text; save it as UTF-8"):
        read_text(tmp_path / "file")
