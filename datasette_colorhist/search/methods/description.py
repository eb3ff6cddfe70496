"""Score rows against a text, by the colour engine and the model together.

The score is the product of a colour factor and a subject factor, each in 0..1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ...color.naming import BASIC_COLORS
from ...color.phrases import ParsedText
from ...color.terms import AnyOf, Term, Word
from ...color.text import parse_query
from ...descriptors.registry import SWATCHES
from ...errors import ColorhistError
from ...indexes.candidates import Vectors
from ...indexes.segments import Index, Mask, Rows, Serials, get_index, resize_mask
from ...semantic.encoder import Encoder
from ...semantic.table_model import get_table_encoder
from ...store.store import Store
from ...time_limit import check_time_limit
from ..query import ColorText, PreparedText
from ..scorers import CandidateScorer, Ranking, Scorer, Scores
from ..swatch_index import SwatchBuilder
from .embedding_index import CosineScorer, EmbeddingRows
from .match import METHOD as MATCH
from .match import SwatchScorer, apply_labels

# The rows nearest to a subject's text show what it looks like in this table, and move its vector
# this far towards them (Rocchio's feedback). A row's weight falls by e with every two logits.
_FEEDBACK_ROWS = 10
_FEEDBACK_LENGTH = 0.06
_FEEDBACK_TEMPERATURE = 2.0
_SAMPLE_ROWS = 512
# The subject factor is a half at this many logits below those rows. It is nearly flat above that,
# so that among the images of the subject, colour decides.
_SUBJECT_MARGIN = 4.0
# The same for colour words and subject together, which tells whether the subject has the colour.
_PHRASE_MARGIN = 3.0
# SigLIP's logits are calibrated, so the factor also fades below this one. Otherwise the best rows
# of a table would pass for a subject that it lacks.
_MIN_SIGLIP_LOGIT = -10.0
# The model's weight in the geometric mean that scores a colour word, and its temperature.
_MODEL_WEIGHT = 0.5
_WORD_TEMPERATURE = 2.0
# The model can raise a row in which the engine sees none of a word's colour.
_MIN_ENGINE_SCORE = 0.01


class Factors(NamedTuple):
    """The parts of some rows' scores, each of shape (rows,)."""

    # The score of the method `match`.
    engine: Scores
    # The model's probability that the image has the colour words.
    words: Scores
    color: Scores
    subject: Scores


class _ColorWord(NamedTuple):
    # The indices of its alternatives in `Description.word_vectors`, and its requested fraction.
    indices: list[int]
    fraction: float


class _Subject(NamedTuple):
    """Its factor is the product of a logistic curve in the cosine with each of `vectors`."""

    vectors: Vectors
    # The logit, without the model's bias, at which each curve is a half.
    midpoints: Vectors

    def compute_factor(self, data: EmbeddingRows, rows: Rows, scale: float) -> Scores:
        logits = scale * data.compute_cosines(rows, self.vectors) - self.midpoints
        return np.asarray(((1 + np.tanh(logits / 2, dtype=np.float64)) / 2).prod(axis=1))


@dataclass(frozen=True, eq=False)
class Description(PreparedText):
    """A text, prepared against one table."""

    parsed: ParsedText
    # The rows whose own text has the terms. They are the subject, whatever the model sees.
    matches: Mask | None
    scale: float
    embeddings: Index
    subject: _Subject | None
    # The subject after its colour words, as in `white car`, if the text has both.
    phrase: _Subject | None
    # The vectors of the colour words and the basic colours, which compete in a softmax.
    word_vectors: Vectors
    words: list[_ColorWord]
    swatches: Index
    color_scorer: Scorer | None

    @classmethod
    def prepare(cls, store: Store, parsed: ParsedText, matches: Mask | None) -> Description:
        encoder, embeddings = get_table_encoder(store), get_index(store, CosineScorer.builder)
        included = parse_query(parsed.color).included if parsed.color else ()
        alternatives = [(_list_words(item.term), item.share) for item in included]
        labels = [label for labels, _ in alternatives for label in labels]
        labels = list(dict.fromkeys([*labels, *BASIC_COLORS])) if labels else []
        word_vectors = []
        for label in labels:
            check_time_limit()
            word_vectors.append(encoder.encode_color_word(label))
        total = sum(item.share for item in included)
        color_words = " and ".join(" or ".join(words) for words, _ in alternatives if words)
        prepare, subject = partial(_prepare_subject, store, embeddings, encoder), parsed.subject
        return cls(
            parsed,
            matches,
            encoder.scale,
            embeddings,
            prepare(subject, _SUBJECT_MARGIN, _MIN_SIGLIP_LOGIT) if subject else None,
            prepare(f"{color_words} {subject}", _PHRASE_MARGIN) if subject and labels else None,
            np.array(word_vectors),
            [
                _ColorWord([*map(labels.index, a)], fraction / total)
                for a, fraction in alternatives
                if a
            ],
            get_index(store, SwatchBuilder()),
            MATCH.make_scorer(apply_labels(store, ColorText(parsed.color)), SWATCHES, {})
            if parsed.color
            else None,
        )

    def compute_factors(self, serials: Serials) -> Factors:
        """Score the ascending `serials`. A row with no embedding goes by its colours and text."""
        engine, words, subject, phrase = np.ones((4, len(serials)))
        if self.color_scorer:
            ranking = self.color_scorer.rank_serials(self.swatches, serials)
            engine[serials.searchsorted(ranking.serials)] = ranking.scores
        color = engine.copy()
        if self.subject:
            subject[:] = 0
        for segment in self.embeddings.segments:
            rows = segment.find_rows(serials)
            positions = serials.searchsorted(segment.serials[rows])
            if self.subject:
                subject[positions] = self.subject.compute_factor(segment.data, rows, self.scale)
            if self.phrase:
                phrase[positions] = self.phrase.compute_factor(segment.data, rows, self.scale)
            if self.words:
                logits = self.scale * segment.data.compute_cosines(rows, self.word_vectors)
                words[positions], color[positions] = self._weigh_words(logits, engine[positions])
        if self.matches is not None:
            has_terms = resize_mask(self.matches, int(serials.max(initial=0)) + 1)[serials]
            subject[has_terms] = phrase[has_terms] = 1
        words, color = words * phrase ** (1 / _MODEL_WEIGHT), color * phrase
        if isinstance(self.color_scorer, SwatchScorer) and (labels := self.color_scorer.labels):
            color = np.where(labels.match_decided(serials), engine, color)
        return Factors(engine, words, color, subject)

    def _weigh_words(self, logits: Vectors, engine: Scores) -> tuple[Scores, Scores]:
        """Return the model's score for the colour words, and its geometric mean with `engine`."""
        odds = np.exp(logits / _WORD_TEMPERATURE, dtype=np.float64)
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        word_fraction = sum(word.fraction for word in self.words)
        model = np.ones(len(engine))
        for indices, fraction in self.words:
            ratios = probabilities[:, indices].sum(axis=1) / fraction
            model *= ratios.clip(max=1) ** (fraction / word_fraction)
        weight = _MODEL_WEIGHT * word_fraction
        floored = _MIN_ENGINE_SCORE + (1 - _MIN_ENGINE_SCORE) * engine
        return model, floored ** (1 - weight) * model**weight

    def build_query_vector(self) -> Vectors:
        """Return a vector whose nearest rows are likely to score high."""
        vectors = [self.subject.vectors[0]] if self.subject else []
        for indices, fraction in self.words:
            contrast = self.word_vectors[indices].mean(axis=0) - self.word_vectors.mean(axis=0)
            vectors.append(fraction * contrast)
        return np.asarray(np.sum(vectors, axis=0), np.float32)


class DescriptionScorer(CandidateScorer):
    builder = SwatchBuilder()
    candidates_per_result = 50

    def __init__(self, description: Description) -> None:
        self.description = description

    def score_rows(self, data: Any, rows: Rows) -> Scores:
        raise NotImplementedError("a score needs two indexes: use rank_serials")

    def rank_serials(
        self,
        index: Index,
        serials: Serials,
        count: int | None = None,
        score_rows: Callable[[Any, Rows], Scores] | None = None,
    ) -> Ranking:
        indexed = [segment.serials[segment.find_rows(serials)] for segment in index.segments]
        serials = np.concatenate([serials[:0], *indexed])
        factors = self.description.compute_factors(serials)
        return Ranking.from_unsorted(serials, factors.color * factors.subject, count)

    def select_candidates(
        self, store: Store, index: Index, count: int, result_count: int, mask: Mask | None
    ) -> Serials:
        """Take the model's best rows, the engine's, and the engine's among the text's matches."""
        description, candidates = self.description, []
        if description.subject or description.words:
            scorer = CosineScorer(description.build_query_vector())
            candidates.append(
                scorer.select_candidates(store, description.embeddings, count, result_count, mask)
            )
        masks = [mask]
        if (matches := description.matches) is not None:
            matches = resize_mask(matches, index.last_serial + 1)
            matches = matches if mask is None else matches & mask
            masks.append(matches)
            candidates.append(matches.nonzero()[0][:count])
        if engine := description.color_scorer:
            candidates += [engine.find_top(store, index, count // 4, m).serials for m in masks]
        return reduce(np.union1d, candidates, np.empty(0, np.int64))


def has_color_words(color: str | None) -> bool:
    """Return True if the model can weigh a term of the colour text `color`."""
    return bool(color and any(_list_words(item.term) for item in parse_query(color).included))


def _list_words(term: Term) -> list[str]:
    """Return the labels of a word, or of a choice of words. A shade or a mood has none."""
    options = term.options if isinstance(term, AnyOf) else (term,)
    is_words = all(isinstance(option, Word) for option in options)
    return [option.label for option in options] if is_words else []


def _prepare_subject(
    store: Store,
    embeddings: Index,
    encoder: Encoder,
    text: str,
    margin: float,
    min_logit: float | None = None,
) -> _Subject:
    vector = encoder.encode_text(text)
    top = CosineScorer(vector).find_top(store, embeddings, 4 * _FEEDBACK_ROWS, None)
    if not len(top.serials):
        raise ColorhistError("the embeddings were deleted: run `datasette colorhist embed`")
    order = top.serials[:_FEEDBACK_ROWS].argsort()
    serials, scores = top.serials[order], top.scores[order]
    weights = np.exp(encoder.scale * (scores - scores.max()) / _FEEDBACK_TEMPERATURE)
    nearest = np.vstack([s.data.take(s.find_rows(serials)) for s in embeddings.segments])
    centroid = np.average(nearest, axis=0, weights=weights)
    step = len(embeddings) // _SAMPLE_ROWS + 1
    sample = np.vstack([s.data.take(slice(None, None, step)) for s in embeddings.segments])
    direction = centroid - sample.mean(axis=0)
    vectors = [vector + _FEEDBACK_LENGTH * direction / (np.linalg.norm(direction) + 1e-6)]
    midpoints = [encoder.scale * centroid @ vectors[0] - margin]
    if encoder.bias is not None and min_logit is not None:
        vectors.append(vector)
        midpoints.append(min_logit - encoder.bias)
    return _Subject(np.array(vectors, np.float32), np.array(midpoints, np.float32))
