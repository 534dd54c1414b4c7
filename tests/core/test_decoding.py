"""Files and pages in the encodings that people save them in."""

import httpx2
import pytest
from builders import LONG_PAGE_ZH

from ctxbudget import Budget, BudgetError
from ctxbudget.compressors.decoding import decode_file, decode_page
from ctxbudget.search import Searcher


def blocked_word(folder, word, encoding, before=""):
    text = f'{before}[deployments.default]\nsearch.blocked_words = ["{word}"]\n'
    (folder / "b.toml").write_bytes(text.encode(encoding))
    return Budget.from_file(folder / "b.toml").search.blocked_words[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("word", ["ads", "广告", "Müller", "Привет", "🙂"])
def test_a_unicode_file_is_read(tmp_path, word, encoding):
    assert blocked_word(tmp_path, word, encoding) == word


def test_big_endian_utf_16_with_its_mark_is_read(tmp_path):
    assert blocked_word(tmp_path, "广告", "utf-16-be", before="\ufeff") == "广告"


@pytest.mark.parametrize(
    "word", ["免费", "广告", "赌博", "张三", "专业版", "朱镕基", "免費用戶", "微信VIP", "A型", "书店", "亵渎"]
)
def test_a_gbk_file_with_one_word_of_chinese_is_read(tmp_path, word):
    assert blocked_word(tmp_path, word, "gbk") == word


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_chinese_at_the_end_of_a_long_file_is_read(tmp_path, encoding):
    assert blocked_word(tmp_path, "广告", encoding, before="# a comment\n" * 20_000) == "广告"


@pytest.mark.parametrize("word", ["Müller", "café", "São Paulo", "Jürgen Müller", "don’t", "5 €"])
def test_a_windows_1252_file_is_refused_rather_than_misread(tmp_path, word):
    with pytest.raises(BudgetError, match=r"b\.toml: not UTF-8, UTF-16 or GBK text; save it as UTF-8"):
        blocked_word(tmp_path, word, "cp1252")


@pytest.mark.parametrize("word", ["Größe", "coração", "Gefäß", "créée", "«été»", "AÇÃO", "äänestys", "Größe don’t"])
def test_one_that_is_valid_gbk_too_is_refused_as_ambiguous(tmp_path, word):
    with pytest.raises(BudgetError, match=r"b\.toml: .*(ambiguous.*Windows-1252|not UTF-8).*save it as UTF-8"):
        blocked_word(tmp_path, word, "cp1252")


@pytest.mark.parametrize("content", [bytes(range(256)), b"\x89PNG\r\n\x1a\n\x00", b"# \xff\n", b"\xff\xfe#\x00\n"])
def test_a_file_that_is_not_text_is_refused(tmp_path, content):
    (tmp_path / "b.toml").write_bytes(content)
    with pytest.raises(BudgetError, match="save it as UTF-8"):
        Budget.from_file(tmp_path / "b.toml")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "é",
        "Ã©",
        "a\u200bb →★☆♥",
        "\x1b[0m\x00\x01",
        "BMW begins as a bitmap does",
        "1 +AGE- 2 ~{<:Ky~}",
        '<meta charset="gbk">中文',
        '<meta charset="windows-1252">Müller',
        '<meta charset="utf-16">plain',
        '<meta charset="cp500">plain',
    ],
)
def test_utf_8_is_read_as_utf_8_whatever_it_looks_like(text):
    assert decode_file(text.encode()) == text
    assert "<meta" in text or decode_page(text.encode()) == text


def test_a_page_follows_its_header_and_a_stray_byte_costs_one_character():
    assert decode_page("Take ½ tablet".encode("cp1252"), "text/html; charset=windows-1252") == "Take ½ tablet"
    assert decode_page('<meta charset="utf-8">票价'.encode() + b"\xa9") == '<meta charset="utf-8">票价\ufffd'


@pytest.mark.parametrize(
    "meta", ['<meta charset="{}">', '<meta http-equiv="Content-Type" content="text/html; charset={}">']
)
@pytest.mark.parametrize(
    ("charset", "encoding", "text"),
    [
        ("Shift_JIS", "cp932", "①最終便は18時45分に出ます。"),
        ("big5", "big5", "臺灣"),
        ("gb2312", "gbk", "朱镕基"),
        ("windows-1251", "cp1251", "Привет"),
        ("windows-1252", "cp1252", "Größe, café – 5 €"),
        ("iso-8859-1", "cp1252", "don’t"),
        ("iso-8859-2", "iso8859-2", "Łódź śpi"),
        ("euc-jp", "euc-jp", "最終便"),
        ("euc-kr", "cp949", "똠방각하"),
    ],
)
def test_a_page_is_read_in_the_charset_that_it_declares(meta, charset, encoding, text):
    page = f"<html><head>{meta.format(charset)}</head><body><p>{text}</p></body></html>"
    assert decode_page(page.encode(encoding)) == page


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Größe und Gewicht der Fähre"),
        ("cp1252", "A ação começa às nove."),
        ("cp1252", "It’s five – don’t miss it."),
        ("cp1252", "Le café est fermé en été."),
        ("cp1251", "Последний паром уходит вечером."),
        ("cp932", "最終便は18時45分に出ます。"),
        ("gbk", "博物馆每周一闭馆。"),
    ],
)
def test_a_page_that_declares_nothing_is_read(encoding, text):
    page = f"<html><body><p>{text}</p></body></html>"
    assert decode_page(page.encode(encoding)) == page


@pytest.mark.parametrize(
    "wrap", [bytes, lambda body: httpx2.Response(200, content=body, request=httpx2.Request("GET", "/"))]
)
@pytest.mark.parametrize("meta", ['<meta http-equiv="Content-Type" content="text/html; charset=gb2312">', ""])
def test_the_searcher_reads_a_gb2312_page(meta, wrap):
    page = f"<html><head>{meta}<title>云岭</title></head><body><p>{LONG_PAGE_ZH}</p></body></html>".encode("gb2312")
    found = [{"title": "云岭博物馆", "url": "https://museum.example/", "snippet": "博物馆的开放和闭馆时间。"}]
    for searcher in (Searcher(lambda _: found, fetch=lambda _: wrap(page)), Searcher(lambda _: wrap(page))):
        assert "博物馆每周一闭馆" in searcher.search("博物馆哪天闭馆？").text


def test_a_page_that_is_cut_short_or_is_no_text_does_not_raise():
    assert decode_page("<p>最后一班船".encode()[:-1]) == "<p>最后一班\ufffd"
    assert "ABC" in decode_page(bytes(range(256)))
