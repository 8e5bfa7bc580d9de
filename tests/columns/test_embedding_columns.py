"""Columns that a pretrained model measures."""

import json
import pickle
import shutil
import zipfile

import numpy as np
import polars as pl
import pytest
from PIL import Image

import nearkin as nk
from nearkin.cli import run_command
from nearkin.data.pretrained import networks
from nearkin.data.pretrained.model import DEFAULT_MODELS

TOPICS = {
    "refund": ["I want my money back", "Please reimburse me", "Can you repay the charge?", "Return my cash"],
    "login": ["I forgot my password", "My account is locked", "Unable to sign in", "Reset my credentials"],
}
TICKETS = pl.DataFrame(
    [(f"{text}{suffix}", topic) for topic, texts in TOPICS.items() for text in texts for suffix in ("", "!")],
    ["message", "topic"],
    orient="row",
)
PARAPHRASES = pl.DataFrame({"message": ["refund, please", "login fails"]})


class LetterCounter:
    """Stands in for a network, and records the cells that it gets."""

    def __init__(self):
        self.cells = []

    def __call__(self, texts):
        self.cells += texts
        return [[1 + text.count(letter) for letter in "abcd"] for text in texts]


def make_letter_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(["a", "b"], row_count)
    texts = ["".join(rng.permutation([label] * 6 + list(rng.choice(list("abcdxyz"), 8)))) for label in labels]
    return pl.DataFrame({"note": texts, "kg": rng.random(row_count), "label": labels})


@pytest.fixture(scope="module")
def hub():
    """Skips the test where the default models cannot be downloaded."""
    from huggingface_hub import constants

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", min(constants.HF_HUB_ETAG_TIMEOUT, 600))
        try:
            yield {modality: networks.locate_model(name) for modality, name in DEFAULT_MODELS.items()}
        except nk.InputError as error:
            pytest.skip(str(error))


def test_neighbors_with_function_match_cosine_on_its_vectors():
    table = make_letter_table(60).select("note")
    actual = nk.neighbors(table, k=3, embedding_columns={"note": LetterCounter()})
    vectors = np.array(LetterCounter()(table["note"].to_list()), float)
    expected_distances, _ = nk.Index(vectors, "cosine").search(k=3)
    assert actual["distance"].to_numpy() == pytest.approx(expected_distances.ravel(), abs=1e-6)
    assert actual["neighbor.note"].to_list() == table["note"].gather(actual["row"]).to_list()


def test_evaluate_with_function_encodes_each_cell_once():
    table, counter = make_letter_table(120), LetterCounter()
    result = nk.evaluate(pl.concat([table, table[:10]]), "label", embedding_columns={"note": counter})
    assert sorted(counter.cells) == sorted(set(table["note"]))
    assert result.scores["accuracy"] > 0.95


def test_explain_and_add_with_function_encode_only_the_new_cells():
    table, counter = make_letter_table(80), LetterCounter()
    model = nk.Classifier(embedding_columns={"note": counter}).fit(table.drop("label"), table["label"])
    model = pickle.loads(pickle.dumps(model))  # A copy starts with an empty cache.
    counter = model.schema_["note"].options["model"].source.function
    counter.cells.clear()
    explanation = model.explain({"note": ["aaaa", None], "kg": [0.5, 0.5]})
    model.add({"note": ["cccc", "ccccc"], "kg": [0.1, 0.9]}, ["c", "c"])
    assert sorted(counter.cells) == ["aaaa", "cccc", "ccccc"]
    assert explanation["prediction"][0] == "a"
    assert [name for name in explanation.columns if "note" in name] == ["note", "neighbor.note"]


@pytest.mark.parametrize("options", [{"prepare": "scale"}, {"metric": "euclidean"}, {"n_neighbors": 3}])
def test_classifier_with_function_and_other_options_predicts(options):
    train, test = make_letter_table(100), make_letter_table(40, seed=1)
    model = nk.Classifier(embedding_columns={"note": LetterCounter()}, **options)
    assert model.fit(train.drop("label"), train["label"]).score(test.drop("label"), test["label"]) > 0.9


def test_outliers_and_duplicates_with_function_use_its_vectors():
    texts = [*make_letter_table(60)["note"], "d" * 40]
    options = {"embedding_columns": {"note": LetterCounter()}}
    assert nk.outliers({"note": texts}, **options)["row"][0] == 60
    groups = nk.duplicates({"note": ["abx", "ddd", "zba", "ccc"]}, radius=1e-6, **options)
    assert groups["row"].to_list() == [0, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embedding_columns": {"note": 3}}, "must be a hub name, a directory or a function"),
        ({"embedding_columns": len}, "must be a list of column names"),
        ({"embedding_columns": {"nite": len}}, "nite"),
        ({"embedding_columns": {"note": len}}, r"returned an array of shape \(\)"),
        ({"embedding_columns": {"note": lambda cells: [[np.nan]] * len(cells)}}, "missing or infinite"),
        ({"embedding_columns": ["note"], "columns": {"note": "ignore"}}, "cannot also be 'ignore'"),
    ],
)
def test_fit_with_invalid_embedding_columns_names_the_cause(options, message):
    table = make_letter_table(20)
    with pytest.raises(nk.InputError, match=message):
        nk.Classifier(**options).fit(table.drop("label"), table["label"])


def test_save_with_function_is_refused(tmp_path):
    table = make_letter_table(20)
    model = nk.Classifier(embedding_columns={"note": LetterCounter()}).fit(table[:, :2], table["label"])
    with pytest.raises(nk.InputError, match="Cannot save LetterCounter"):
        model.save(tmp_path / "model.nk")
    assert not list(tmp_path.iterdir())


def test_fit_command_with_default_text_model_predicts_paraphrases(hub, tmp_path):
    TICKETS.write_csv(tmp_path / "tickets.csv")
    arguments = ["--target", "topic", "--embedding-column", "message", "-o", str(tmp_path / "model.nk")]
    assert not run_command(["fit", str(tmp_path / "tickets.csv"), *arguments])
    assert nk.load(tmp_path / "model.nk").predict(PARAPHRASES).tolist() == ["refund", "login"]
    document = zipfile.Path(tmp_path / "model.nk", "nearkin.json").read_text()
    assert all(part in document for part in hub["text"])


def test_text_model_in_directory_matches_library_and_must_not_change(hub, tmp_path):
    from sentence_transformers import SentenceTransformer

    directory = shutil.copytree(networks._get_directory(*hub["text"]), tmp_path / "network")
    model = nk.Classifier(embedding_columns={"message": directory}).fit(TICKETS[:, :1], TICKETS["topic"])
    model.save(tmp_path / "model.nk")
    embedding_model, texts = model.schema_["message"].options["model"], PARAPHRASES["message"].to_list()
    expected = SentenceTransformer(str(directory)).encode(texts)
    assert embedding_model.encode_cells(texts, "message") == pytest.approx(expected, abs=1e-5)

    modules = json.loads((directory / "modules.json").read_text())
    (directory / "modules.json").write_text(json.dumps([modules[0] | {"type": "custom.Module"}]))
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    with pytest.raises(nk.InputError, match="has changed since the fit"):
        networks.load_text_network(embedding_model.name, embedding_model.revision)
    with pytest.raises(nk.InputError, match="Cannot load the pretrained model"):
        nk.neighbors(TICKETS, embedding_columns={"message": directory})
    assert not (tmp_path / "marker").exists()


def test_default_image_model_classifies_photos_without_the_training_files(hub, data, tmp_path):
    for label in ("ants", "bees"):
        (tmp_path / "train" / label).mkdir(parents=True)
        for path in sorted((data / "photos" / "train" / label).iterdir())[:25]:
            shutil.copy(path, tmp_path / "train" / label)
    train, test = nk.read(tmp_path / "train"), nk.read(data / "photos" / "test")[::4]
    model = nk.Classifier(embedding_columns=["image"]).fit(train.select("image"), train["label"])
    shutil.rmtree(tmp_path / "train")
    assert model.score(test.select("image"), test["label"]) > 0.8
    assert model.explain(test[:1].select("image"))["neighbor.image"][0] in train["image"]


def test_default_image_model_gives_arrays_the_vectors_of_their_files(hub, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (3, 40, 40, 3), np.uint8)
    paths = [str(tmp_path / f"{index}.png") for index in range(3)]
    for pixels, path in zip(images, paths, strict=True):
        Image.fromarray(pixels).save(path)
    from_arrays, from_files = (
        nk.neighbors(pl.DataFrame({"photo": cells}), k=2, embedding_columns=["photo"])["distance"].to_list()
        for cells in (images, paths)
    )
    assert from_arrays == pytest.approx(from_files, abs=1e-5)
