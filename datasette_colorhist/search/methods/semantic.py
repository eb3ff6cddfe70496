"""Search by the table's embeddings: for the same kind of thing, or for what a text describes."""

from ...descriptors.embedding import Embedding
from ...descriptors.registry import EMBEDDING
from ...semantic.table_model import get_table_encoder
from ...store.store import Store
from ..scorers import Scorer
from .description import Description, DescriptionScorer
from .embedding_index import CosineScorer
from .method import ScoringMethod


def embed_thumbnail(store: Store, thumbnail: bytes) -> Embedding:
    return Embedding(get_table_encoder(store).encode_thumbnails([thumbnail])[0])


def _make_scorer(query: Embedding | Description, *_: object) -> Scorer:
    return CosineScorer(query.values) if isinstance(query, Embedding) else DescriptionScorer(query)


METHOD = ScoringMethod(
    name="semantic",
    label="Same kind of thing",
    # For a text, as for the method `match`. Two images are never this far apart.
    weak_threshold=0.15,
    column=EMBEDDING.name,
    make_scorer=_make_scorer,
    descriptor_type=Embedding,
    converters={Description: lambda description, _: description},
    is_available=lambda record: record.settings.last_embedded_serial > 0,
    requirement=(
        "an embedding of each image: pip install 'datasette-colorhist[semantic]', "
        "then run `datasette colorhist embed`"
    ),
)
