"""Text reads the same in every encoding that needs no flag, and any other is refused."""

import gzip

import pytest

from velocheck_tabular import Column, FileError, Spelling, open_sheet, read_list

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@pytest.fixture
def read(tmp_path):
    def entries(data):
        (tmp_path / "list.txt").write_bytes(data)
        return read_list(tmp_path / "list.txt")

    return entries


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("entry", ["é", "€5", "£", "Ñ", "½ ± ¼", "ÅÄÖ", "™", "aÉb", "coding: latin-1 é"])
def test_a_few_characters_are_enough(read, entry, encoding):
    assert read(entry.encode(encoding)) == {entry}


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("shift", range(4))
def test_a_character_may_straddle_two_blocks(read, encoding, shift):
    entries = ["a" * (shift + 1), *["😀김민수🙂ع"] * 40_000]
    assert read("\r\n".join(entries).encode(encoding)) == set(entries)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_megabytes_in(read, encoding, pack):
    plain = "x" * 999
    assert read(pack((f"{plain}\n" * 3000 + "Café\n").encode(encoding))) == {plain, "Café"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("é\n".encode() + (b"x" * 999 + b"\n") * 1000 + b"\xe9\n", ":1002: is not UTF-8 text"),
        (b"\xe9\n" + (b"x" * 999 + b"\n") * 1000 + "é\n".encode(), ":1002: the file is neither"),
        (b"\xef\xbb\xbfa\n\xe9\n", ":1: the file is neither"),
        ("a\n東京都\n".encode("shift_jis"), ":2: the file is neither"),
        ("a\nb\n".encode("utf-16")[:-1], "save it as UTF-8"),
        ("a\nb\n".encode("utf-16-le"), "no byte order mark"),
        (b"a\n\x81\n", ":2: is not cp1252 text"),
    ],
    ids=["utf-8 then not", "cp1252 then not", "a false mark", "shift jis", "cut short", "no mark", "no such letter"],
)
def test_text_that_would_be_misread_is_refused(read, data, message):
    with pytest.raises(FileError, match=message):
        read(data)


@pytest.mark.parametrize(("saved", "stated"), [("cp1251", "cp1251"), ("utf-16-be", "utf-16-be"), ("utf-16", "cp1251")])
def test_a_stated_encoding_is_used_unless_the_file_has_a_mark(tmp_path, saved, stated):
    (tmp_path / "a.csv").write_bytes("\n".join(["name", "Банк"]).encode(saved))
    with open_sheet(tmp_path / "a.csv", ["name"], Spelling(encoding=stated)) as sheet:
        assert list(sheet.rows([Column("name", "string")])) == [(2, ["Банк"])]
