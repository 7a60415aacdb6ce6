import gzip
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from waystate import WaystateError
from waystate.values.text import Form, decode, decode_with_form, read_text, write_atomically

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links, limits or signals")
FORMS = [
    Form(encoding, bom, newline)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    for bom in (False, True)
    for newline in ("\n", "\r\n", "\r")
]


@pytest.mark.parametrize("text", ["name: café 🦦\nnext: 日本語\n", "# Привет, мир\n", "a\n"])
def test_every_form_reads_like_the_clean_file_and_is_written_back_the_same(text):
    for form in FORMS:
        data = ("\ufeff" * form.bom + text.replace("\n", form.newline)).encode(form.encoding)
        assert decode_with_form(data) == (text, form)
        assert form.encode(text) == form.encode(text.replace("\n", "\r\n")) == data


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_marked_file_may_start_in_any_script(encoding):
    assert decode_with_form("\ufeff日本語\n".encode(encoding)) == ("日本語\n", Form(encoding, bom=True))


def test_an_empty_file_is_empty_text():
    assert decode(b"") == decode(b"\xef\xbb\xbf") == decode(b"\xff\xfe") == ""


def test_of_mixed_line_endings_the_commoner_is_kept():
    assert decode_with_form(b"a\r\nb\r\nc\n") == ("a\nb\nc\n", Form(newline="\r\n"))
    assert decode_with_form(b"a\r\nb\nc\r!\n") == ("a\nb\nc\r!\n", Form())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (gzip.compress(b"some text", mtime=0), "binary"),
        (b"hello\0world!", "binary"),
        (bytes(64), "binary"),
        (b"\x01\0\x02\0\x03\0", "binary"),
        (b"\0\0\0\x20ftypisom", "binary"),
        ("Привет, мир\n".encode("utf-16-le"), "save it as UTF-8"),
        (b"\xef\xbb\xbfone\ncaf\xe9 au lait", "0xE9 on line 2"),
        ("one\ncafé au lait".encode("latin-1"), "0xE9 on line 2"),
        ("one\ntwo".encode("utf-16")[:-1], "truncated"),
    ],
)
def test_what_is_not_text_is_refused_with_the_file_and_the_cause(tmp_path, data, cause):
    (tmp_path / "odd.txt").write_bytes(data)
    with pytest.raises(WaystateError, match=f"odd.txt.*{cause}") as caught:
        read_text(tmp_path / "odd.txt")
    assert caught.value.code == "NOT_TEXT"


@pytest.mark.parametrize("name", ["missing/file", "folder", "nul\0name"])
def test_a_path_that_is_no_file_is_named(tmp_path, name):
    (tmp_path / "folder").mkdir()
    with pytest.raises(WaystateError, match=f"Cannot read .*{name[:3]}"):
        read_text(tmp_path / name)
    with pytest.raises(WaystateError, match=f"Cannot write .*{name[:3]}"):
        write_atomically(tmp_path / name, b"new")
    assert os.listdir(tmp_path) == ["folder"]


def test_a_lone_surrogate_cannot_be_saved():
    with pytest.raises(WaystateError, match="lone surrogate"):
        Form().encode("\ud800")


@posix
def test_a_write_keeps_the_mode_and_the_link(tmp_path):
    real, link = tmp_path / ("n" * 255), tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o751)
    link.symlink_to(real)
    write_atomically(link, b"new")
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode), link.is_symlink()) == (b"new", 0o751, True)
    assert len(os.listdir(tmp_path)) == 2


@posix
def test_a_new_file_gets_the_usual_mode(tmp_path):
    write_atomically(tmp_path / "ours", b"")
    (tmp_path / "usual").write_bytes(b"")
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "usual").stat().st_mode


@posix
def test_the_next_write_clears_away_what_a_killed_one_left(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    script = (
        "import os, sys; from waystate.values.text import write_atomically\n"
        "os.fsync = lambda descriptor: os.kill(os.getpid(), 9)\n"
        "write_atomically(sys.argv[1], b'never finished')"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -9
    assert path.read_bytes() == b"old"
    write_atomically(path, b"new")
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"new", ["file"])


@posix
def test_racing_writers_never_mix(tmp_path):
    contents = [bytes([65 + n]) * 10_000 * (n + 1) for n in range(4)]

    def write_and_read(data):
        write_atomically(tmp_path / "file", data)
        return (tmp_path / "file").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, contents * 25)) <= set(contents)
    assert os.listdir(tmp_path) == ["file"]
