"""The model that a search of a table may use: only one that this machine's settings name."""

from threading import Lock

from cachetools import FIFOCache

from ..color.naming import BASIC_COLORS
from ..errors import ColorhistError
from ..store.local import load_verified_settings
from ..store.store import Store
from ..time_limit import suspend_time_limit
from .encoder import Encoder, check_extra, find_model_directory

# By the model's name or directory, and the digest that a table expects of it.
_encoders: FIFOCache[tuple[str, str | None], Encoder] = FIFOCache(2)
_load_lock = Lock()


def get_table_encoder(store: Store) -> Encoder:
    """Return the model that made the table's embeddings. Nothing is downloaded.

    The errors name no directory, since a visitor may see them.
    """
    check_extra()
    advice = "run `datasette colorhist embed` on this machine"
    try:
        model = load_verified_settings(store.conn, store.record.settings).model
    except ColorhistError as error:
        raise ColorhistError(f"this machine's settings file cannot be read: {advice}") from error
    if model is None:
        raise ColorhistError(f"this machine's settings name no model for {store.table!r}: {advice}")
    key = model, store.record.settings.model_digest
    if (encoder := _encoders.get(key)) is None:
        try:
            with suspend_time_limit(), _load_lock:
                encoder = _encoders[key] = _encoders.get(key) or _load_encoder(model)
        except ColorhistError as error:
            message = f"the model of {store.table!r} cannot be loaded: {advice}"
            raise ColorhistError(message) from error
    if encoder.digest != store.record.settings.model_digest:
        raise ColorhistError(f"{store.table!r} was embedded by another model: {advice}")
    return encoder


def _load_encoder(model: str) -> Encoder:
    encoder = Encoder(find_model_directory(model), "cpu")
    # Every colour word competes with these, which would take a first search past its time limit.
    for word in BASIC_COLORS:
        encoder.encode_color_word(word)
    return encoder
