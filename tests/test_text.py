import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.text import term_counts, words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, []),
        ("🎉 !! 2021 a", []),
        ("Clean WATER, #water https://t.co/x1 &amp; me@example.org", ["clean", "water", "water"]),
        ("thanks @Someone", ["thanks", "@someone"]),
        ("Cafe\u0301 CAFÉ Straße", ["café", "café", "strasse"]),
        ("Привет мир", ["привет", "мир"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("東京大学 at 本", ["東京", "京大", "大学", "at", "本"]),
    ],
)
def test_words(text, expected):
    assert words(text) == expected


@given(st.text())
def test_no_word_has_a_space(text):
    assert not any(" " in word for word in words(text))


def test_terms_outside_the_vocabulary_are_left_out():
    counts = term_counts([["b", "x", "b", "a"], [], ["x"]], {"a": 0, "b": 1})
    assert counts.toarray().tolist() == [[1, 2], [0, 0], [0, 0]]
