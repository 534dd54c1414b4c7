"""Which numbers are private."""

import re

import pytest

from ctxbudget.compressors.reading.masking import mask


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (number, "phone")
        for number in (
            "13812345678",
            "138 1234 5678",
            "138-1234-5678",
            "+86 13812345678",
            "１３８１２３４５６７８",
            "010-12345678",
            "(415) 555-2671",
            "415.555.2671",
            "+44 20 7946 0958",
        )
    ]
    + [(number, "id") for number in ("11010519491231002X", "110105 19491231 002x", "078-05-1120")]
    + [
        (number, "card")
        for number in (
            "4111111111111111",
            "4111 1111 1111 1111",
            "4111-1111-1111-1111",
            "6222 0212 3456 7890 123",
            "3782 822463 10005",
        )
    ],
)
def test_private_numbers_are_masked(text, kind):
    assert mask(f"见{text}。 See {text}.") == f"见[{kind}]。 See [{kind}]."


@pytest.mark.parametrize(
    "text",
    [
        "2026-12-25 10:30",
        "20261225",
        "2019 2020 2021 2022",
        "$1,299,000.00",
        "13800000000元",
        "v10.15.7.1234",
        "10.0.19045.3803",
        "192.168.100.200",
        "ISBN 978-7-5327-6543-2",
        "https://a.example/13812345678",
        "3.14159265358979",
        "1735084800000",
        *(
            "华为手机售价 4999-5999",
            "手机出货量 286000000 台",
            "iPhone sales 231800000",
            "The hotel has 1200000 visitors",
        ),
        *("Hotel opens 12.03.2024", "Intel driver 31.0.101.4502", "order AB13812345678"),
    ],
)
def test_other_numbers_stay(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "13812345678,13987654321",
        "13812345678/13987654321",
        "VX13812345678",
        "phone=13812345678",
        "请联系13812345678人事部",
        "138 1234 5678 万先生",
        "4111111111111111,1",
        "身份证号110105491231002",
        "电话：8765 4321",
    ],
)
def test_numbers_are_masked_whatever_stands_beside_them(text):
    assert not re.search(r"\d{3}", mask(text))


@pytest.mark.parametrize(
    ("number", "kind"),
    [
        ("4111111111111111", "card"),
        ("4111 1111 1111 1111", "card"),
        ("13812345678", "phone"),
        ("415-555-2671", "phone"),
        ("110105194912310021", "id"),
    ],
)
@pytest.mark.parametrize("text", ["Paid by {} 99.50 USD", "See {} 10% off", "见{} 20元", "Order AB12 {}"])
def test_an_amount_or_a_code_beside_a_private_number_does_not_shelter_it(number, kind, text):
    assert mask(text.format(number)) == text.format(f"[{kind}]")
