"""Embeddings and the searches that use them, with a tiny model of random weights."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image
from sqlite_utils import Database
from support.commands import Db, write_file
from support.images import DEMO_IMAGES, encode_pixels, generate_patchwork
from support.serving import find_in_page, get, get_json_keys, get_with_redirects, post, serve
from support.sql import query_scalar
from support.tiny_model import save_tiny_model

from datasette_colorhist import Collection, ColorhistError
from datasette_colorhist.search import scorers
from datasette_colorhist.semantic.encoder import Encoder

HAS_EXTRA = bool(find_spec("torch") and find_spec("transformers"))
needs_extra = pytest.mark.skipif(not HAS_EXTRA, reason="needs the extra semantic")
IMAGE_COUNT = 40
API = "/photos/images/-/colorhist"
EMBEDDINGS = "images_colorhist_embeddings"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"))


def write_images(directory, numbers):
    for number in numbers:
        pixels = generate_patchwork(np.random.default_rng(number))
        write_file(directory / "images", f"{number:02}.png", encode_pixels(pixels))


@pytest.fixture
def db(tmp_path):
    write_images(tmp_path, range(IMAGE_COUNT))
    database = Db(tmp_path / "photos.db")
    database.ingest(tmp_path / "images", "--workers", 1)
    return database


@pytest.fixture
def photos(db, model):
    assert Collection(db.path).embed(model) == IMAGE_COUNT
    return Collection(db.path)


def count_embeddings(db):
    return db.execute_sql(f"select count(*) from {EMBEDDINGS}")[0][0]


def compute_reference_vectors(db, model):
    """Embed the thumbnails through transformers alone."""
    import transformers

    rows = db.execute_sql("select thumbnail from images_colorhist_thumbs order by id")
    images = [Image.open(io.BytesIO(thumbnail)) for (thumbnail,) in rows]
    inputs = transformers.AutoProcessor.from_pretrained(model)(
        images=images, text=["a"], return_tensors="pt"
    )
    return transformers.AutoModel.from_pretrained(model)(**inputs).image_embeds.detach().numpy()


def test_without_embeddings_no_library_is_imported(db):
    script = (
        "import sys; from datasette_colorhist import Collection; c = Collection(sys.argv[1]); "
        "c.ingest(workers=1); c.search(text='red png'); "
        "print({'torch', 'transformers', 'huggingface_hub'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, db.path], text=True) == "set()\n"


def test_without_the_extra_embed_says_how_to_install_it(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install 'datasette-colorhist[semantic]'" in db.run_command("embed", [], 1)
    assert not db.execute_sql("select 1 from sqlite_master where name = ?", EMBEDDINGS)


@needs_extra
@pytest.mark.parametrize("model_type", ["siglip", "clip"])
def test_semantic_ranks_by_the_models_cosine(db, tmp_path, model_type):
    model = save_tiny_model(tmp_path / "model", model_type)
    assert "40 embedded" in db.run_command("embed", ["--model", model], 0)
    vectors, photos = compute_reference_vectors(db, model), Collection(db.path)
    hits = photos.search(like=1, method="semantic", k=IMAGE_COUNT)
    assert len(hits) == IMAGE_COUNT - 1
    expected = [max(vectors[hit.key - 1] @ vectors[0], 0) for hit in hits]
    assert [hit.score for hit in hits] == pytest.approx(expected, abs=0.01)
    assert photos.search(tmp_path / "images/07.png", method="semantic")[0].key == 8
    assert photos.search(like=[1, 2], unlike=3, method="semantic")
    assert photos.search(like=1, method="semantic", crop=(0, 0, 0.5, 0.5))
    green = {hit.key for hit in photos.search(has_color="green", k=IMAGE_COUNT)} - {1}
    filtered = photos.search(like=1, method="semantic", has_color="green", k=IMAGE_COUNT)
    assert [hit.key for hit in filtered] == [hit.key for hit in hits if hit.key in green]
    assert photos.search(text="red car").json["method"] == "semantic"


@needs_extra
async def test_text_uses_the_model_in_every_front_end(db, photos):
    db.execute_sql("alter table images add caption")
    db.execute_sql("update images set caption = 'Cars' where id = 5")
    hits = photos.search(text="car in #d0021b", k=IMAGE_COUNT)
    assert (len(hits), hits.json["method"]) == (IMAGE_COUNT, "semantic")
    by_color = {hit.key: hit.score for hit in photos.search(color="#d0021b", k=IMAGE_COUNT)}
    # A caption makes the subject certain, which leaves the engine's score.
    assert next(hit.score for hit in hits if hit.key == 5) == by_color[5]
    assert all(hit.score <= by_color[hit.key] for hit in hits)
    assert [hit.key for hit in photos.search(text="red car", method="match")] == [5]
    assert "the option order" in photos.search(text="car", order="hue").json["notices"][0]
    assert photos.search(text="#d0021b").json["method"] == "match"

    keys, site = [hit.key for hit in hits[:20]], serve(db.path)
    with closing(Database(db.path)) as database:
        hits_json = query_scalar(database, "colorhist_search_text('images', 'car in #d0021b')")
    assert [hit["key"] for hit in json.loads(hits_json)] == keys
    assert get_json_keys(await get(site, f"{API}.json?_text=car+in+d0021b")) == keys
    why = await get(site, f"{API}/why/5?_text=red+car")
    assert "its text has these words" in why.text
    assert "by the model" in why.text
    why = await get(site, f"{API}/why/5?_like=1&_method=semantic")
    assert "What the model sees" in find_in_page(why, "<h3>(.*?)</h3>")
    upload = (db.path.parent / "images/07.png").read_bytes()
    assert get_json_keys(await post(site, f"{API}.json?_method=semantic", content=upload))[0] == 8


@needs_extra
def test_candidates_hold_the_top_rows(photos, monkeypatch):
    searches = [{"like": 1, "method": "semantic"}, {"text": "red car"}, {"text": "car"}]
    expected = [photos.search(k=3, **search) for search in searches]
    monkeypatch.setattr(scorers, "MAX_FULL_SCAN_ROWS", 1)
    monkeypatch.setattr("datasette_colorhist.search.pipeline._CANDIDATE_WINDOW", 4)
    for scorer in "embedding_index.CosineScorer", "description.DescriptionScorer":
        name = f"datasette_colorhist.search.methods.{scorer}.candidates_per_result"
        monkeypatch.setattr(name, 6)
    assert [photos.search(k=3, **search) for search in searches] == expected


@needs_extra
def test_an_interrupted_embed_resumes_and_is_not_used_until_then(db, model, monkeypatch):
    encode = Encoder.encode_thumbnails

    def interrupt_later(encoder, thumbnails):
        if count_embeddings(db):
            raise KeyboardInterrupt
        return encode(encoder, thumbnails)

    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "encode_thumbnails", interrupt_later)
        assert "Interrupted" in db.run_command("embed", ["--model", model], 130)
    done, photos = count_embeddings(db), Collection(db.path)
    assert 0 < done < IMAGE_COUNT
    with pytest.raises(ColorhistError, match="colorhist embed"):
        photos.search(like=1, method="semantic")
    assert [photos.embed(), photos.embed()] == [IMAGE_COUNT - done, 0]


@needs_extra
def test_ingest_keeps_the_embeddings_current(db, photos, model, tmp_path):
    photos.search(like=1, method="semantic")
    write_images(tmp_path, [50])
    write_file(tmp_path / "images", "03.png", encode_pixels(np.zeros((8, 8, 3))))
    (tmp_path / "images/04.png").unlink()
    db.ingest()
    assert count_embeddings(db) == IMAGE_COUNT
    for name in "50.png", "03.png":
        [hit] = photos.search(tmp_path / "images" / name, method="semantic", k=1)
        assert (hit.row["name"], hit.score) == (name, pytest.approx(1, abs=0.01))

    # Without the model, the same thumbnails keep their embeddings, and a new image is reported.
    shutil.move(model, hidden := tmp_path / "hidden")
    try:
        db.ingest("--grid", "4x4")
        assert len(photos.search(like=1, method="semantic", k=99)) == IMAGE_COUNT - 1
        write_images(tmp_path, [51])
        assert "colorhist embed" in db.ingest(code=1)
    finally:
        shutil.move(hidden, model)
    assert ": 1." in photos.search(like=1, method="semantic").json["notices"][0]
    with pytest.raises(ColorhistError, match="run embed again"):
        photos.search(like=IMAGE_COUNT + 2, method="semantic")
    assert len(photos.search(text="red", k=99)) == IMAGE_COUNT + 1
    db.drop("images")
    assert not db.execute_sql("select 1 from sqlite_master where name = ?", EMBEDDINGS)


@needs_extra
def test_another_model_replaces_the_embeddings(db, photos, tmp_path):
    before = photos.search(like=1, method="semantic")
    assert photos.embed(save_tiny_model(tmp_path / "other", seed=1)) == IMAGE_COUNT
    assert photos.search(like=1, method="semantic") != before
    (tmp_path / "pickled").mkdir()
    shutil.copy(tmp_path / "other/config.json", tmp_path / "pickled")
    with pytest.raises(ColorhistError, match="no safetensors"):
        photos.embed(tmp_path / "pickled")
    with pytest.raises(ColorhistError, match="the device 'abacus'"):
        photos.embed(device="abacus")
    assert photos.embed() == 0


@needs_extra
async def test_a_database_cannot_choose_a_model(db, photos, model, tmp_path):
    assert str(model).encode() not in db.path.read_bytes()
    copy = Db(shutil.copy(db.path, tmp_path / "copy.db"))
    copy.execute_sql(
        "update colorhist_tables set settings = json_set(settings, '$.model', ?)", str(model)
    )
    hits = Collection(copy.path).search(text="red png")
    assert (hits.json["method"], len(hits)) == ("match", 20)
    assert "settings name no model" in hits.json["notices"][0]
    # A row's embedding is stored, so it needs no model.
    assert Collection(copy.path).search(like=1, method="semantic")


@needs_extra
async def test_a_damaged_settings_file_is_not_named_to_a_visitor(db, photos):
    db.path.with_name("photos.db.colorhist.json").write_text("{")
    for options in "", "&_method=semantic":
        response = await get(serve(db.path), f"{API}.json?_text=red+car{options}")
        assert "settings file cannot be read" in response.text
        assert db.path.parent.name not in response.text


@needs_extra
async def test_embeddings_are_as_private_as_their_rows(db, photos):
    db.execute_sql("delete from images where id > 1")
    url = f"/photos/{EMBEDDINGS}.json"
    response = await get_with_redirects(serve(db.path), url, _shape="array")
    assert [row["id"] for row in response.json()] == [1]
    config = {"databases": {"photos": {"tables": {"images": {"allow": False}}}}}
    assert (await get_with_redirects(serve(db.path, config=config), url)).status_code == 403


@pytest.mark.skipif(
    not os.environ.get("COLORHIST_TEST_REAL_MODEL"), reason="downloads the default model"
)
def test_the_default_model_finds_things_in_untitled_photos():
    names = ["chelsea", "coffee", "nasa-as17-148-22727", "nasa-as11-40-5874"]
    with closing(Database(memory=True)) as db:
        db["photos"].insert_all(
            (
                {"id": key, "image": (DEMO_IMAGES / f"{name}.jpg").read_bytes()}
                for key, name in enumerate(names)
            ),
            pk="id",
        )
        photos = Collection(db, "photos")
        photos.ingest(workers=1)
        photos.embed()
        for text, name in zip(["cat", "brown cup", "planet", "astronaut"], names, strict=True):
            assert names[photos.search(text=text)[0].key] == name
        assert photos.search(text="penguin")[0].score < 0.15
