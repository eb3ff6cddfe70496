"""`parse_year` reads dates as catalogues write them."""

import pytest

from datasette_colorhist.store.numbers import parse_year

DASH = "\N{EN DASH}"
YEARS = {
    1650: [1650, 1650.0, "1650", " 1650 ", "1650.0", "1650s", "1650's", "probably 1650", "[1650?]"],
    1485: [f"ca. 1485{DASH}95", "1485/1495", "c.1485", "c1485", "ca1485", "circa\xa01485"],
    1889: ["1889-06", "June 1889", "12 June 1889", "June 12th, 1889", "31/12/1889", "31.12.1889"],
    2023: ["2023-06-14 Wedding", "2023:06:14 10:00:00", "2023-06-14T10:00Z", "20230614"],
    2024: ["2024.06.14", "2024_06_14", "trips/2024/Iceland", "06-14-2024"],
    1600: ["17th century", "17th-century", "17th c.", f"late 17th{DASH}early 18th century"],
    1615: [f"Edo period (1615{DASH}1868)", "designed 1615, cast 1920", "mid-1615", "AD 1615"],
    -500: [-500, "-500", "500 BC", "500BCE", "ca. 500 B.C.", "5th century BC", "500 BC-AD 20"],
    -1479: [f"Dynasty 18, ca. 1479{DASH}1425 B.C.", "1,479 BC"],
    -3000: ["3rd millennium B.C.", f"ca. 3000{DASH}2500 BCE"],
    -50: [f"50{DASH}30 BC"],
    79: ["AD 79", "A.D. 79", "79 CE", f"79{DASH}120 AD"],
    850: ["ca. 850", "850s", f"850{DASH}900", "0850-01-01"],
    None: [
        *(None, b"1650", "", "unknown", "n.d.", float("inf"), float("nan"), 3000, "123456"),
        *("$1650", "1,650.50", "12 cm", "1650px", "SKU 120", "INV-1650", "IMG_1650", "1975.1.123"),
        *("17th birthday", "06/01/24"),
    ],
}


@pytest.mark.parametrize("expected", YEARS)
def test_parse_year(expected):
    assert [(value, parse_year(value)) for value in YEARS[expected]] == [
        (value, expected) for value in YEARS[expected]
    ]
