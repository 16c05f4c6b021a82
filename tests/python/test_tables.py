"""Tests tables of image files: their columns, their images' locations, and their splits."""

import csv
import json
import pickle
import random
import re

import pytest
from table_data import read_samples, write_files

import headrace as hr

IMAGES = {"a.png": 1, "b.png": 2, "c.png": 3}


def move_images(directory):
    return {f"{directory}/{name}": value for name, value in IMAGES.items()}


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na.png,dog\nb.png,cat\nc.png,dog\n",
        "id,label\na,dog\nb,cat\nc,dog\n",
        "a,dog\nb,cat\nc,dog\n",
        "a dog\nb cat\nc dog\n",
        "foto,klasse\na,dog\nb,cat\nc,dog\n",
        "label,path\ndog,a.png\ncat,b.png\ndog,c.png\n",
        ",Image ID,width,source,Label\n0,a,8,web,dog\n1,b,8,web,cat\n2,c,8,scan,dog\n",
        "id,file,species\n7,a.png,dog\n8,b.png,cat\n9,c.png,dog\n",
        '\ufeffsep=;\r\nimage;note;label\r\na.png;"two\r\nlines";dog\r\nb.png;1,5;cat\r\nc.png;;dog\r\n;;\r\n',
        "Exported on May 5, 2024\n\nimage,note,label\na.png,,dog\nb.png,,cat\nc.png,,dog\n",
        "image,label\n#x.png,bird\na.png,dog\n# b.png,bird\nb.png,cat\nimage,label\nc.png,dog\n",
        "a.png dog\n# b.png bird\n#x.png bird\nb.png cat\nc.png dog\n",
        "path\t\tlabel\na.png\tdog\nb.png\t\tcat\nc.png\t\t\tdog\n",
        "image,cat,dog\na.png,0,1\nb.png,1.0,0.0\nc.png,False,True\n",
    ],
)
def test_table_layouts_yield_the_same_samples(tmp_path, text):
    source = hr.open(write_files(tmp_path, {"train.csv": text, **IMAGES}))
    assert (source.classes, read_samples(source)) == (["cat", "dog"], ([1, 2, 3], [1, 0, 1]))


@pytest.mark.parametrize("delimiter", ",;\t")
def test_cells_that_python_csv_writes_round_trip(tmp_path, delimiter):
    generator = random.Random(0)
    texts = ["x" + "".join(generator.choices("ab ,;\"'#\\é", k=6)) + "x" for _ in range(200)]
    with (tmp_path / "lines.csv").open("w", newline="") as file:
        rows = [("a.png", text, "first\nsecond") for text in texts]
        csv.writer(file, delimiter=delimiter).writerows([("image", "text", "note"), *rows])
    assert hr.open(tmp_path / "lines.csv", target="text").texts == texts


@pytest.mark.parametrize("directory", ["images", "train", "train_images", "images/train", "train/train"])
@pytest.mark.parametrize("extension", ["", ".png"])
def test_images_are_found_next_to_the_table(tmp_path, directory, extension):
    rows = "".join(f"{name}{extension},{label}\n" for label, name in enumerate("abc"))
    files = {"train.csv": "id,label\n" + rows, **move_images(directory)}
    table_path = write_files(tmp_path, files | {f"test/{name}": 9 for name in IMAGES})
    assert read_samples(hr.open(tmp_path)) == ([1, 2, 3], [0, 1, 2])
    write_files(tmp_path, {f"train_masks/{name}": 9 for name in IMAGES})
    assert read_samples(hr.open(table_path)) == ([1, 2, 3], [0, 1, 2])


def test_ids_may_have_different_extensions(tmp_path):
    files = {
        "t.csv": "id,label\n1.2,0\nb,1\nc.png,0\nd,1\n",
        "1.2.jpg": 1,
        "b.PNG": 2,
        "c.png": 3,
        "d.jpg": 4,
    }
    source = hr.open(write_files(tmp_path, files))
    assert read_samples(source) == ([1, 2, 3, 4], [0, 1, 0, 1])
    assert source.name(1) == str(tmp_path / "b.PNG")


def test_options_select_the_columns_and_the_image_directory(tmp_path, monkeypatch):
    text = "left,right,kind,age\nc.png,a.png,x,3\na.png,b.png,y,4\n"
    write_files(tmp_path, {"tables/t.csv": text, **move_images("elsewhere/photos")})
    monkeypatch.chdir(tmp_path)
    source = hr.open(
        "tables/t.csv", image_column="right", label_columns="kind", image_root="elsewhere/photos"
    )
    monkeypatch.chdir("tables")
    assert read_samples(pickle.loads(pickle.dumps(source))) == ([1, 2], [0, 1])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("left,right\na.png,b.png\n", {}, "set image_column to one of 'left', 'right'"),
        ("image,kind,color\na.png,x,red\n", {}, "set label_columns to one or more of 'kind', 'color'"),
        ("image,label,target\na.png,x,1\n", {}, "set label_columns to one or more of 'label', 'target'"),
        (
            "image,label\na.png,x\n",
            {"label_columns": "kind"},
            "no column 'kind'; set label_columns to one of",
        ),
        ("a.png,x\n", {"label_columns": "kind"}, "has no header row"),
        ("image,class,xmin,ymin\na.png,x,1,2\n", {}, "may describe regions"),
        ("image,label\na.png,x\na.png,y\nb.png,x\n", {}, "t.csv:3: 'a.png' has another label"),
        ("id,label\nx,0\ny,1\n", {}, "no image was found for 'x' in the column 'id'; set image_root"),
        ("image,label\na.png,x,y\n", {}, "t.csv:2: the row has 3 fields, but the header has 2"),
        ('image,label\na.png,"x\nb.png,y\n', {}, "t.csv:2: a quoted field has no closing quote"),
        ("image,label\nx.pgn,bird\nb.png,cat\nc.png,dog\n", {}, "t.csv:2: 'x.pgn' is not an image file"),
        ("x.pgn,bird\nb.png,cat\nc.png,dog\n", {}, "t.csv:1: 'x.pgn' is not an image file"),
        ("x,cat\nb.png,cat\nc.png,dog\n", {}, "t.csv:1: 'x' is not an image file"),
        (
            "a.png cat train\nb.png dog train\nc.png cat val\n",
            {},
            "t.csv:1: 'cat train' may be a label and a third",
        ),
        ("a.png cat 0.9\nb.png dog 0.8\n", {}, "may be a label and a third column"),
    ],
)
def test_ambiguous_and_invalid_tables_are_rejected(tmp_path, text, options, message):
    with pytest.raises(hr.InputError, match=re.escape(message)):
        hr.open(write_files(tmp_path, {"t.csv": text, **IMAGES}), **options)


def test_images_in_several_files_are_rejected(tmp_path):
    path = write_files(
        tmp_path, {"t.csv": "id,label\na,0\n", "small/a.png": 1, "large/a.png": 2, "large/a.jpg": 3}
    )
    with pytest.raises(hr.InputError, match=r"exist in both .*large and .*small; set image_root"):
        hr.open(path)
    with pytest.raises(hr.InputError, match=r"matches both .*a\.jpg and .*a\.png"):
        hr.open(path, image_root=tmp_path / "large")


@pytest.mark.parametrize(
    "tables",
    [
        {"train.csv": "id,label\na,cat\nb,dog\n", "valid.csv": "id,label\nc,dog\n"},
        {"labels.csv": "id,label,split\na,cat,train\nc,dog,Validation\nb,dog,train\n"},
    ],
)
def test_splits_share_the_training_classes(tmp_path, tables):
    write_files(tmp_path, tables | move_images("images"))
    assert read_samples(hr.open(tmp_path)) == ([1, 2], [0, 1])
    assert read_samples(hr.open(tmp_path, split="val")) == ([3], [1])
    with pytest.raises(hr.InputError, match="test split"):
        hr.open(tmp_path, split="test")


def test_label_columns_of_the_training_table_may_be_absent_from_a_list_of_ids(tmp_path):
    path = write_files(tmp_path, {"new.csv": "id\na\nb\n", **IMAGES})
    assert read_samples(hr.open(path, classes=["x", "y"], label_columns="kind")) == ([1, 2], None)


def test_a_table_does_not_change_class_directories(tmp_path):
    write_files(tmp_path, {"labels.csv": "image,label\ncat/a.png,x\n", "cat/a.png": 1, "dog/b.png": 2})
    with pytest.warns(UserWarning, match="labels.csv"):
        assert hr.open(tmp_path).classes == ["cat", "dog"]


def format_json_lines(**columns):
    return "".join(
        json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in zip(*columns.values(), strict=True)
    )


@pytest.mark.parametrize(
    "metadata",
    [
        {
            "metadata.jsonl": format_json_lines(
                file_name=["x/b.png", "y/a.png"], label=[1, 0], text=["B, b", "A"]
            )
        },
        {"metadata.csv": 'file_name,label,text\nx/b.png,1,"B, b"\ny/a.png,0,A\n'},
    ],
)
def test_hugging_face_metadata_has_labels_or_text(tmp_path, metadata):
    for split in ("train", "validation"):
        write_files(tmp_path / split, {**metadata, "y/a.png": 1, "x/b.png": 2})
    assert (
        read_samples(hr.open(tmp_path / "train"))
        == read_samples(hr.open(tmp_path, split="val"))
        == ([2, 1], [1, 0])
    )
    assert read_samples(hr.open(tmp_path, target="text")) == ([2, 1], ["B, b", "A"])


def test_metadata_in_the_root_is_split_by_directory(tmp_path):
    metadata = format_json_lines(
        file_name=["train/a.png", "test/c.png", "train/b.png"], label=["x", "y", "y"]
    )
    write_files(tmp_path, {"metadata.jsonl": metadata, "train/a.png": 1, "train/b.png": 2, "test/c.png": 3})
    assert read_samples(hr.open(tmp_path)) == ([1, 2], [0, 1])
    assert read_samples(hr.open(tmp_path, split="test")) == ([3], [1])


@pytest.mark.parametrize(
    "column", [{"objects": [{"bbox": [[0, 0, 4, 4]], "categories": [1]}]}, {"text": ["A cat."]}]
)
def test_other_metadata_is_never_read_as_labels(tmp_path, column):
    write_files(
        tmp_path,
        {"metadata.jsonl": format_json_lines(file_name=["images/a.png"], **column), "images/a.png": 1},
    )
    (name,) = column
    with pytest.warns(UserWarning, match=f"'{name}' of metadata.jsonl are not read"):
        assert hr.open(tmp_path).targets is None
    with pytest.raises(hr.InputError, match=f"'{name}' of metadata.jsonl are not read"):
        hr.open(tmp_path, target="label")
    with pytest.raises(hr.InputError, match="no box annotations"):
        hr.open(tmp_path, target="boxes")


def test_invalid_json_line_is_reported(tmp_path):
    write_files(tmp_path, {"metadata.jsonl": '{"file_name": "a.png"}\n' + 20000 * "[" + "\n", **IMAGES})
    with pytest.raises(hr.InputError, match=r"metadata\.jsonl:2: this line is not a valid JSON object"):
        hr.open(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "labels.csv",
            'filename,words\na.png,1,000\nb.png,"Hi" there\nc.png,"No"\n',
            ["1,000", '"Hi" there', '"No"'],
        ),
        (
            "labels.csv",
            'filename,words\na.png,"1,000"\nb.png,"""Hi"""\nc.png,007\n',
            ["1,000", '"Hi"', "007"],
        ),
        (
            "gt.txt",
            '\ufeffa.png, "a, b"\r\nb.png, "\\"Hi\\""\r\nc.png, "x\\\\y"\r\n',
            ["a, b", '"Hi"', "x\\y"],
        ),
        ("gt.txt", 'a.png,"a, b"\nb.png,c\nc.png,d e\n', ["a, b", "c", "d e"]),
        ("labels.csv", 'filename,words,\na.png,"1,000",\nb.png,y,\nc.png,z,\n', ["1,000", "y", "z"]),
        ("gt.txt", "a.png well, yes\nb.png no, sir\nc.png z\n", ["well, yes", "no, sir", "z"]),
        ("train.csv", "id,writer,text\na,7,x\nb,7,y\nc,8,z\n", ["x", "y", "z"]),
        ("train.tsv", 'path\ttext\na.png\t"Hi" there\nb.png\t"No"\nc.png\tz\n', ['"Hi" there', '"No"', "z"]),
    ],
)
def test_transcription_lists(tmp_path, name, text, expected):
    path = write_files(tmp_path, {name: text, **IMAGES})
    assert (
        read_samples(hr.open(path, "text"))
        == read_samples(hr.open(tmp_path, target="text"))
        == ([1, 2, 3], expected)
    )


def test_synth90k_indices_refer_to_the_lexicon(tmp_path):
    files = {
        "annotation_train.txt": "./1/1/1_GAMMA_2.jpg 2\n./1/1/2_alpha_0.jpg 0\n",
        "annotation_val.txt": "./1/1/3_Mama_1.jpg 1\n",
        "lexicon.txt": "alpha\nmama\ngamma\n",
        "1/1/1_GAMMA_2.jpg": 1,
    }
    path = write_files(tmp_path, files)
    assert hr.open(path, "text").texts == ["gamma", "alpha"]
    assert hr.open(tmp_path, target="text", split="val").texts == ["mama"]
    (tmp_path / "lexicon.txt").write_text("alpha\n")
    with pytest.raises(hr.InputError, match=r"annotation_train\.txt:1: 2 is not the index of a word"):
        hr.open(path, "text")
    (tmp_path / "lexicon.txt").unlink()
    with pytest.raises(hr.InputError, match=r"lexicon\.txt does not exist"):
        hr.open(path, "text")


@pytest.mark.parametrize("prefix", ["", "images/"])
def test_a_table_in_the_root_is_split_by_directory(tmp_path, prefix):
    images = {f"{prefix}train/a.png": 1, f"{prefix}train/b.png": 2, f"{prefix}val/c.png": 3}
    rows = "".join(f"{name},{label}\n" for name, label in zip(images, "xyy", strict=True))
    table_path = write_files(tmp_path, {"labels.csv": "filename,label\n" + rows, **images})
    assert read_samples(hr.open(tmp_path)) == ([1, 2], [0, 1])
    assert read_samples(hr.open(tmp_path, split="val")) == ([3], [1])
    assert len(hr.open(table_path)) == 3


def test_tables_of_splits_take_precedence_over_directories(tmp_path):
    tables = {
        "train.csv": "image,label\ntrain/a.png,x\ntest/b.png,y\n",
        "val.csv": "image,label\ntrain/c.png,y\n",
    }
    write_files(tmp_path, {**tables, "train/a.png": 1, "test/b.png": 2, "train/c.png": 3})
    assert read_samples(hr.open(tmp_path)) == ([1, 2], [0, 1])
    assert read_samples(hr.open(tmp_path, split="val")) == ([3], [1])


@pytest.mark.parametrize(
    ("column", "training_value", "other_value", "split"),
    [
        ("is_valid", "False", "True", "val"),
        ("is_train", "1", "0", "test"),
        ("data_split", "train", "test", "test"),
        ("mode", "train", "val", "val"),
        ("fold", "train", "valid", "val"),
        ("Usage", "Training", "PublicTest", "test"),
    ],
)
def test_a_split_column_is_recognized_by_its_values(tmp_path, column, training_value, other_value, split):
    rows = f"a.png,x,{training_value}\nb.png,y,{training_value}\nc.png,y,{other_value}\n"
    path = write_files(tmp_path, {"table.csv": f"image,kind,{column}\n{rows}", **IMAGES})
    assert read_samples(hr.open(path)) == ([1, 2], [0, 1])
    assert read_samples(hr.open(path, split=split)) == ([3], [1])


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na.png,train\nb.png,test\nc.png,train\n",
        "image,object\na.png,train\nb.png,test tube\nc.png,car\n",
        "image,origin,label\na.png,train_1,x\nb.png,test_1,y\nc.png,train_2,x\n",
    ],
)
def test_classes_and_ids_with_split_names_are_not_splits(tmp_path, text):
    assert len(hr.open(write_files(tmp_path, {"table.csv": text, **IMAGES}))) == 3


@pytest.mark.parametrize("table_name", ["train.csv", "labels.csv"])
@pytest.mark.parametrize("split", ["val", "test"])
def test_the_training_table_is_not_read_as_another_split(tmp_path, table_name, split):
    write_files(tmp_path, {table_name: "id,label\na,x\nb,y\n", **move_images("train"), "test/d.png": 4})
    assert len(hr.open(tmp_path)) == 2
    with pytest.raises(hr.InputError, match=f"no table for the {split} split"):
        hr.open(tmp_path, split=split)


def test_a_labeled_val_directory_next_to_the_training_table_is_not_ignored(tmp_path):
    files = {"train.csv": "id,label\na,x\nb,y\n", **move_images("train"), "val/x/d.png": 4, "val/y/e.png": 5}
    table_path = write_files(tmp_path, files)
    with pytest.raises(hr.InputError, match=r"pass .*train\.csv as the training set and .*val as the"):
        hr.open(tmp_path)
    assert read_samples(hr.open(tmp_path / "val", like=hr.open(table_path))) == ([4, 5], [0, 1])


@pytest.mark.filterwarnings("ignore:.*metadata.csv")
@pytest.mark.parametrize(
    ("column", "options", "expected_classes"),
    [
        ("source", {}, ["cat", "dog"]),
        ("label", {}, ["x", "y"]),
        ("source", {"label_columns": "source"}, ["x", "y"]),
    ],
)
def test_only_a_label_column_of_metadata_replaces_class_directories(
    tmp_path, column, options, expected_classes
):
    metadata = f"file_name,{column}\ncat/a.png,x\ndog/b.png,y\n"
    write_files(tmp_path, {"metadata.csv": metadata, "cat/a.png": 1, "dog/b.png": 2})
    assert hr.open(tmp_path, **options).classes == expected_classes
