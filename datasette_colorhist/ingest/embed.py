"""Compute the embeddings of a table's thumbnails: all of them for `embed`, new ones for ingest."""

import os
from dataclasses import replace
from itertools import batched

from sqlite_utils import Database

from ..descriptors.embedding import Embedding
from ..descriptors.registry import FORMAT_VERSION
from ..errors import ColorhistError
from ..search.cache import update_cache
from ..semantic.encoder import DEFAULT_MODEL, Encoder, check_extra, find_model_directory
from ..store import embeddings
from ..store.local import acquire_ingest_lock, load_settings
from ..store.record import EMBEDDINGS
from ..store.schema import save_local_settings, update_settings
from ..store.sql import open_write_transaction
from ..store.store import Store
from ..store.writing import checkpoint_wal
from .options import Options
from .report import create_progress_bar

# Each batch is committed, so an interruption loses no more than this many images.
_BATCH_SIZE = 16


def embed_table(
    db: Database, store: Store, model: str | None, device: str | None, options: Options
) -> int:
    """Embed each thumbnail that has no embedding by `model`, and return their number.

    `model` and `device` are remembered in this machine's settings.
    """
    check_extra()
    if store.record.format_version < FORMAT_VERSION:
        raise ColorhistError(f"{store.table!r} must be migrated: run `datasette colorhist ingest`")
    if not store.has_thumbnails():
        raise ColorhistError(
            f"{store.table!r} has no thumbnails to embed: "
            "run `datasette colorhist ingest` with --thumbnail-size 256"
        )
    with acquire_ingest_lock(db.conn, store.table):
        store = Store.open(db.conn, store.table)
        settings, local = load_settings(db.conn, store.record.settings)
        name, device = _resolve_model(model) or local.model or DEFAULT_MODEL, device or local.device
        encoder = Encoder(
            find_model_directory(name, may_download=True, silent=options.silent), device
        )
        if not model and settings.model_digest not in (None, encoder.digest):
            raise ColorhistError(
                f"{store.table!r} was embedded by another model than {name}: name that one with "
                "--model, or name any other to replace the embeddings"
            )
        save_local_settings(store.replace_record(local=replace(local, model=name, device=device)))
        count = _embed_rows(embeddings.start_embedding(store, encoder.digest), encoder, options)
        update_cache(db, store.table)
        checkpoint_wal(db.conn)
    return count


def update_embeddings(store: Store, options: Options) -> None:
    """Embed the rows that were indexed since the last pass, if one has ever finished."""
    store = Store.open_unchecked(store.conn, store.table)
    settings = store.record.settings
    embedded_serial, last_serial = settings.last_embedded_serial, store.get_last_serial()
    if embedded_serial in (0, last_serial) or not last_serial:
        return
    if not store.has_optional_table(EMBEDDINGS):
        with open_write_transaction(store.conn):  # the user dropped it
            update_settings(store, last_embedded_serial=0)
        return
    # Serials restart if the descriptor table is dropped.
    after = embedded_serial if embedded_serial < last_serial else 0
    if not embeddings.find_unembedded_serials(store, after).size:
        embeddings.finish_embedding(store, last_serial, None)
        return
    _, local = load_settings(store.conn, settings)
    encoder = local.model and Encoder(find_model_directory(local.model), local.device)
    if not encoder or encoder.digest != settings.model_digest:
        raise ColorhistError("this machine's settings do not name the model that made the others")
    _embed_rows(store, encoder, options)


def _resolve_model(model: str | None) -> str | None:
    """Return a directory as an absolute path, and a hub name as it is."""
    if model and os.path.isdir(directory := os.path.expanduser(model)):
        return os.path.abspath(directory)
    return model


def _embed_rows(store: Store, encoder: Encoder, options: Options) -> int:
    last_serial, serials = store.get_last_serial(), embeddings.find_unembedded_serials(store)
    with create_progress_bar(options, "Embedding", total=len(serials)) as bar:
        for batch in batched(serials.tolist(), _BATCH_SIZE, strict=False):
            vectors = encoder.encode_thumbnails([store.read_thumbnail(s) or b"" for s in batch])
            blobs = (Embedding(vector).pack() for vector in vectors)
            embeddings.write_embeddings(store, zip(batch, blobs, strict=True))
            bar.update(len(batch))
    embeddings.finish_embedding(store, last_serial, int(serials[0]) if len(serials) else None)
    return len(serials)
