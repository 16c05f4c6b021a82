"""Batches of text lines, compared with Pillow and across a resume."""

import pickle

import numpy as np
import pytest
from PIL import Image
from text_data import CHARACTERS, generate_texts, write_lines

import headrace as hr
from headrace import transforms as T

TEXTS = generate_texts(41, 0, max_length=30)
VIEW = [T.ResizeHeight(24), T.Grayscale()]


@pytest.fixture(scope="module")
def line_directory(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("lines"), TEXTS)


def make_loader(source, view=VIEW, batch_size=4, **options):
    return hr.Loader(source, view, batch_size, framework="numpy", return_index=True, **options)


def test_a_batch_has_zero_padded_lines_with_texts_and_widths(line_directory):
    source = pickle.loads(pickle.dumps(hr.open(line_directory)))
    assert (source.texts, source.classes, source.targets) == (TEXTS, sorted(CHARACTERS), None)
    seen_indices = []
    for images, targets, indices in make_loader(source, shuffle=True):
        assert list(targets) == ["text", "widths"] and targets["widths"].dtype == np.int64
        assert targets["text"] == [TEXTS[index] for index in indices]
        for image, width, index in zip(images, targets["widths"], indices, strict=True):
            line = Image.open(source.name(index))
            assert width == round(line.width * 24 / line.height)
            expected = np.asarray(line.resize((width, 24), Image.Resampling.BILINEAR))
            np.testing.assert_allclose(255 * image[0, :, :width], expected, atol=1.5)
            assert not image[..., width:].any()
        seen_indices += indices.tolist()
    assert sorted(seen_indices) == list(range(41))


def test_width_grouping_defaults_to_the_value_of_shuffle(line_directory):
    def get_sample_order(**options):
        return np.concatenate([indices for *_, indices in make_loader(line_directory, **options)]).tolist()

    assert get_sample_order() == list(range(41)) != get_sample_order(group_by_width=True)
    ungrouped_loader = hr.Loader(
        sorted(line_directory.glob("*.png")), [T.Resize((8, 8))], 41, shuffle=True, return_index=True
    )
    assert (
        get_sample_order(shuffle=True, group_by_width=False)
        == next(iter(ungrouped_loader))[2].tolist()
        != get_sample_order(shuffle=True)
    )


def test_a_grouped_epoch_resumes_only_with_the_same_global_batch_size(line_directory):
    single_rank_loader = make_loader(line_directory, shuffle=True)
    batches = iter(single_rank_loader)
    next(batches), next(batches)
    state = single_rank_loader.state_dict()
    remaining_indices = [indices for *_, indices in batches]
    two_rank_loader = make_loader(line_directory, batch_size=2, shuffle=True, rank=0, world_size=2)
    two_rank_loader.load_state_dict(state)
    assert [indices[0] for *_, indices in two_rank_loader] == [
        indices[0] for indices in remaining_indices[:-2]
    ] + [np.concatenate(remaining_indices)[position] for position in (-5, -2)]
    with pytest.raises(hr.InputError, match="grouped by width in global batches of 4"):
        make_loader(line_directory, batch_size=5, shuffle=True).load_state_dict(state)


def test_lines_without_text_have_widths_and_one_size_needs_no_padding(line_directory):
    _, targets, _ = next(iter(make_loader([line_directory / "0000.png", line_directory / "0001.png"])))
    assert targets["text"] is None and targets["widths"].shape == (2,)
    images, targets, _ = next(iter(make_loader(line_directory, [T.Resize((32, 100))])))
    assert images.shape == (4, 3, 32, 100) and targets["widths"].tolist() == [100] * 4
    assert (
        max(
            targets["widths"].max() for _, targets, _ in make_loader(line_directory, [T.ResizeHeight(32, 50)])
        )
        == 50
    )


def test_a_list_file_is_read_as_text_if_format_or_target_is_text(tmp_path, line_directory):
    (tmp_path / "list.txt").write_text(f"{line_directory}/0000.png one\n{line_directory}/0001.png two")
    assert hr.open(tmp_path / "list.txt", "text").texts == ["one", "two"]
    assert hr.open(tmp_path / "list.txt", target="text").texts == ["one", "two"]
    with pytest.raises(hr.InputError, match="open it with the format text"):
        make_loader(tmp_path / "list.txt")


def test_a_pack_keeps_the_texts_and_the_alphabet(tmp_path, line_directory):
    hr.pack(line_directory, tmp_path / "lines.pack")
    pack_source = hr.open(tmp_path / "lines.pack")
    assert (pack_source.texts, pack_source.classes) == (TEXTS, sorted(CHARACTERS))
    for actual, expected in zip(
        make_loader(pack_source, shuffle=True), make_loader(line_directory, shuffle=True), strict=True
    ):
        np.testing.assert_equal(actual, expected)
    with pytest.warns(UserWarning, match="count as misrecognized: '字'"):
        hr.open(tmp_path / "lines.pack", classes=list("abc é"))
    (tmp_path / "alphabet.txt").write_text(CHARACTERS, encoding="utf-8")
    with pytest.raises(hr.InputError, match="packed with a different alphabet"):
        hr.open(tmp_path / "lines.pack", alphabet=tmp_path / "alphabet.txt")


def test_a_tf_dataset_has_a_dynamic_width(line_directory):
    dataset = hr.Loader(line_directory, VIEW, 4, layout="nhwc").to_tf_dataset()
    assert dataset.element_spec[0].shape.as_list() == [None, 24, None, 1]
    assert [text.decode() for _, targets in dataset for text in targets["text"].numpy()] == TEXTS
