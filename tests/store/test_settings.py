"""Typed settings and their stored JSON."""

import pytest

from datasette_colorhist.store.record import LocalSettings, TableSettings

TABLE_JSON = {
    "thumbnail_size": 0,
    "token": "ab",
    "assumed_profile": "AA==",
    "iiif": False,
    "outdated_through": 3,
    "migrating": True,
    "mark": "colorhist_listing_00",
    "other_folders": [],
    "has_excludes": False,
    "copies_sought_through": 9,
    "copies_kept": [1],
}
LOCAL_JSON = {
    "roots": {"": "/photos", "drive": None},
    "folders": [""],
    "files": [],
    "mounts": [],
    "exclude": [],
    "root": "/photos",
    "base": "/home",
    "first_folders": [],
    "allowed_folders": ["/scans"],
    "first_origins": [],
    "allowed_hosts": ["nas.example"],
    "per_host": 4,
    "contact": "",
    "unproven": True,
}


@pytest.mark.parametrize(
    ("settings_type", "stored"), [(TableSettings, TABLE_JSON), (LocalSettings, LOCAL_JSON)]
)
def test_known_and_unknown_keys_round_trip(settings_type, stored):
    extra = {"added_later": [1], "unknown": None}
    settings = settings_type.from_json(stored | extra)
    assert settings.unknown == extra
    assert settings.to_json() == stored | extra
    assert settings_type().to_json() == {}
