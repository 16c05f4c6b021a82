"""Tests how the label columns of a table are read: as classes, as multi-label rows or as numbers."""

import random
import re

import numpy as np
import pytest
from table_data import read_samples, write_files

import headrace as hr
from headrace import transforms as T


def open_table(directory, header, cells, delimiter=",", **options):
    rows = "".join(f"{index}.png{delimiter}{cell}\n" for index, cell in enumerate(cells))
    images = {f"{index}.png": index for index in range(len(cells))}
    return hr.open(
        write_files(directory, {"t.csv": f"image{delimiter}{header}\n{rows}", **images}), **options
    )


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("labels", ["a", "b", "a b", "b a"]),
        ("labels", ["a", "b", "a b", "a b"]),
        ("finding", ["a", "b", "a|b", "b | a"]),
        ("finding", ["a", "b", '"a, b"', '"a, b"']),
        ("finding", ["['a']", "['b']", "\"['a', 'b']\"", "['b' 'a']"]),
        ("a,b", ["1,0", "0,1", "1,1", "1,1"]),
        ("a,b", ["1,-1", "-1,1", "1,1", "1,1"]),
    ],
)
def test_multi_label_rows_are_multi_hot(tmp_path, header, cells):
    source = open_table(tmp_path, header, cells)
    assert (source.classes, read_samples(source)[1]) == (["a", "b"], [[1, 0], [0, 1], [1, 1], [1, 1]])


def test_random_integer_label_lists_match_their_matrix_in_every_epoch(tmp_path):
    generator = random.Random(0)
    expected = np.array([[generator.random() < 0.3 for _ in range(12)] for _ in range(40)], np.float32)
    source = open_table(tmp_path, "Target", [" ".join(map(str, np.flatnonzero(row))) for row in expected])
    hr.pack(source, tmp_path / "t.pack")
    for dataset in (source, hr.open(tmp_path / "t.pack")):
        loader = hr.Loader(dataset, batch_size=16, shuffle=True, return_index=True, framework="numpy")
        for _, targets, indices in [*loader, *loader]:
            assert targets.dtype == np.float32 and np.array_equal(targets, expected[indices])


@pytest.mark.parametrize(
    ("header", "cells", "options", "classes", "expected"),
    [
        ("label", ["0.5", "-2"], {}, ["label"], [[0.5], [-2]]),
        ("age", ["31", "7"], {}, ["age"], [[31], [7]]),
        ("label", ["3", "7"], {"label_type": "numeric"}, ["label"], [[3], [7]]),
        ("x,note,y", ["1,a,2.5", "3,b,4"], {"label_columns": ["y", "x"]}, ["y", "x"], [[2.5, 1], [4, 3]]),
        ("point", ['"[0.5, 1]"', '"[2, 3]"'], {}, ["point_0", "point_1"], [[0.5, 1], [2, 3]]),
        ("size", ["0,5", "2"], {"delimiter": ";", "label_type": "numeric"}, ["size"], [[0.5], [2]]),
        (
            "label",
            ["sea lion", "sea lion+cat"],
            {"label_separator": "+"},
            ["cat", "sea lion"],
            [[0, 1], [1, 1]],
        ),
        ("label", ["a", "a b"], {"label_type": "multi_label"}, ["a", "b"], [[1, 0], [1, 1]]),
        ("a,b", ["1,0", "0,1"], {"label_type": "multi_label"}, ["a", "b"], [[1, 0], [0, 1]]),
        ("label", ["c a", "a"], {"classes": ["a", "b", "c"]}, ["a", "b", "c"], [[1, 0, 1], [1, 0, 0]]),
    ],
)
def test_vector_targets(tmp_path, header, cells, options, classes, expected):
    source = open_table(tmp_path, header, cells, **options)
    assert (source.classes, read_samples(source)[1]) == (classes, expected)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["beagle", "golden retriever", "labrador retriever"], {}),
        (["no tumor", "tumor"], {}),
        (["fresh apple", "fresh pear", "rotten apple", "rotten pear"], {}),
        (['"goldfish, Carassius auratus"', "hen"], {}),
        (["dog", "hot dog"], {"label_type": "class"}),
        (["0-2", "3-9"], {"label_type": "class"}),
    ],
)
def test_class_names_may_have_several_words(tmp_path, cells, options):
    source = open_table(tmp_path, "label", cells, **options)
    assert source.classes == [cell.strip('"') for cell in cells]
    assert source.targets.tolist() == list(range(len(cells)))


@pytest.mark.parametrize(
    ("header", "cells", "options", "message"),
    [
        ("label", ["dog", "hot dog"], {}, "t.csv:3: 'hot dog' may be one class name or several labels"),
        ("label", ["1,5", "2"], {"delimiter": ";"}, "t.csv:2: '1,5' may be two labels or a number"),
        ("cells", ["120", "87"], {}, "may be classes or quantities; set label_type"),
        ("label", ["0.5", "NaN"], {}, "t.csv:3: the column 'label' has the value 'NaN'"),
        ("size", ["0.5", "1.5", "1,234"], {"delimiter": ";"}, "t.csv:4: the column 'size' has the value"),
        ("a,b", ["1,0", "-1,1"], {}, "t.csv:3: the column 'a' has the value '-1'"),
        ("a,b", ["1,0", "1,1"], {"label_type": "class"}, "t.csv:3: the row does not have exactly one 1"),
        ("labels", ["a", "b", "a|b"], {"target": "label"}, "multi-label or numeric"),
        ("labels", ["1|100000"], {}, "over the limit of 100000"),
    ],
)
def test_ambiguous_and_invalid_labels_are_rejected(tmp_path, header, cells, options, message):
    with pytest.raises(hr.InputError, match=re.escape(message)):
        open_table(tmp_path, header, cells, **options)


def test_validation_split_is_read_as_the_training_split(tmp_path):
    tables = {"train.csv": "image,label\na.png,sea lion|cat\n", "val.csv": "image,label\na.png,sea lion\n"}
    write_files(tmp_path, {**tables, "a.png": 1})
    assert read_samples(hr.open(tmp_path, split="val"))[1] == [[0, 1]]


@pytest.mark.parametrize("transform", [T.MixUp(num_classes=2), T.CutMix(num_classes=2), T.Mosaic(8)])
def test_transforms_that_combine_images_reject_vectors(tmp_path, transform):
    with pytest.raises(hr.InputError, match="support only"):
        len(hr.Loader(open_table(tmp_path, "labels", ["a|b"]), [transform]))
