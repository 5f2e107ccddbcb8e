import unicodedata

import numpy as np
import pytest

from plasticity_sweep.data import DataRequest, availability, prepare
from plasticity_sweep.data.text import read_words
from plasticity_sweep.data.tokenizer import tokenize_each
from plasticity_sweep.errors import InputError
from tests.data.files import write_byte_tokenizer

CLEAN = "O belovèd Señor,\nthe café’s naïve  fool\n\nspeaks – thus.\n"


@pytest.fixture
def request_for(folder):
    tokenizer = write_byte_tokenizer(folder / "tokenizer.json")

    def write(content, name="play.txt"):
        (folder / name).write_bytes(content)
        return DataRequest("text", name, tokenizer)

    return write


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        CLEAN.encode() + b"\x1a",
        unicodedata.normalize("NFD", CLEAN).encode(),
    ],
)
def test_text_as_people_save_it_gives_the_clean_tokens(folder, request_for, saved):
    clean = prepare(request_for(CLEAN.encode(), "clean.txt"), folder)
    assert prepare(request_for(saved), folder).fingerprint == clean.fingerprint
    assert read_words(folder / "play.txt") == CLEAN.split()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \r\n\t", "no words"),
        (b"PK\3\4\0\0", "not plain text"),
        (b"\x81\x8d\x90 words", "not plain text"),
    ],
)
def test_what_is_no_text_is_refused(folder, request_for, content, cause):
    with pytest.raises(InputError, match=f"play.txt: .*{cause}"):
        prepare(request_for(content), folder)


def test_damaged_utf_8_is_not_read_without_a_word(folder, request_for, capsys):
    prepare(request_for(CLEAN.encode()), folder)
    assert "Warning" not in capsys.readouterr().err
    prepare(request_for("café olé".encode()[:-1]), folder)
    assert "play.txt is not valid UTF-8" in capsys.readouterr().err


def test_a_bad_tokenizer_is_named(folder, request_for):
    request = request_for(b"some words")
    (folder / "tokenizer.json").write_text("{")
    with pytest.raises(InputError, match="tokenizer.json: .*damaged"):
        prepare(request, folder)


def test_a_tokenizer_is_fetched_by_name_but_not_by_path(folder, request_for, monkeypatch):
    request_for(b"some words")
    monkeypatch.delenv("PLASTICITY_OFFLINE")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    assert availability(DataRequest("text", "play.txt", "an/unseen"), folder).state == "fetchable"
    assert availability(DataRequest("text", "play.txt", "typo.json"), folder).state == "missing"
    assert availability(DataRequest("text", "typo.txt", "an/unseen"), folder).state == "missing"
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    refused = availability(DataRequest("text", "play.txt", "an/unseen"), folder)
    place = folder / "an" / "unseen" / "tokenizer.json"
    assert refused.state == "missing" and str(place) in refused.detail
    place.parent.mkdir(parents=True)
    write_byte_tokenizer(place)
    assert prepare(DataRequest("text", "play.txt", "an/unseen"), folder).arrays["tokens"].size


def test_word_by_word_tokens_are_those_of_the_whole_text(folder, gpt2):
    text = CLEAN + "'Tis 1,000 o'er--I'll 's 'twere ... 漢字 🙂 the"
    (folder / "play.txt").write_text(text, encoding="utf-8")
    arrays = prepare(DataRequest("text", "play.txt"), folder).arrays
    spellings = np.split(arrays["vocabulary"][arrays["tokens"]], arrays["token_starts"][1:-1])
    (whole,) = tokenize_each([" " + " ".join(text.split())], gpt2)
    assert np.concatenate([spellings[word] for word in arrays["words"]]).tolist() == whole


def test_tiny_shakespeare_has_the_papers_vocabulary(real_data, gpt2):
    dataset = prepare(DataRequest("text", "tiny_shakespeare"), real_data)
    assert (dataset.name, dataset.official) == ("tiny_shakespeare", True)
    assert len(dataset.arrays["vocabulary"]) == 11_386
