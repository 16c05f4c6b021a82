"""Checks the manual: generated pages, the API index, links, and the quick start's examples."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hub_models import write_timm_model
from PIL import Image
from tiny_runs import write_images

import headrace

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
EXECUTABLE = os.environ.get("HEADRACE_PROGRAM", str(Path(sys.executable).with_name("headrace")))


def read_without_code_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def list_anchors(page):
    """Returns the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_without_code_blocks(page), re.M)
    return [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


def list_relative_links(page):
    """Returns the (path, anchor) of each link in `page` that has no URL scheme."""
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", read_without_code_blocks(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def test_recipe_reference_is_up_to_date():
    generated_page = subprocess.check_output(
        [sys.executable, ROOT / "scripts/recipe_reference.py"], text=True
    )
    if generated_page != (DOCS / "recipe-reference.md").read_text():
        pytest.fail("run `.venv/bin/python scripts/recipe_reference.py > docs/recipe-reference.md`")


@pytest.mark.parametrize(
    ("prefix", "names"),
    [("hr", [*headrace.__all__, "open", "DataLoader", "Task"]), ("T", headrace.transforms.__all__)],
    ids=["headrace", "transforms"],
)
def test_api_index_lists_exactly_the_public_names(prefix, names):
    documented_names = re.findall(rf"`{prefix}\.(\w+)", (DOCS / "python-api.md").read_text())
    assert set(documented_names) == set(names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    broken_links = [
        (path, anchor)
        for path, anchor in list_relative_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_readme_links_to_every_page():
    linked_paths = {path for path, _ in list_relative_links(ROOT / "README.md")}
    assert [page for page in DOCS.rglob("*.md") if page.resolve() not in linked_paths] == []


def test_quick_start_examples_run(tmp_path, monkeypatch):
    page = DOCS / "quickstart.md"
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "pets/train", 32)
    write_images(tmp_path / "pets/val", 6, seed=1)
    (recipe,) = read_code_blocks(page, "yaml")
    Path("pets.yaml").write_text(recipe)

    for command in re.findall(r"^headrace (.+)", "".join(read_code_blocks(page, "sh")), re.M):
        subprocess.run([EXECUTABLE, *shlex.split(command, comments=True)], check=True)
    for output_path in ("samples.png", "runs/pets/report.html", "labels.csv", "pets.onnx"):
        assert Path(output_path).exists()

    (example,) = read_code_blocks(page, "python")
    namespace = {}
    exec(example, namespace)
    assert namespace["images"].shape == (32, 3, 224, 224)


def test_the_architecture_page_cites_existing_paths_and_names():
    citations = re.findall(r"`([^`]+)`", (DOCS / "architecture.md").read_text())
    paths = [citation for citation in citations if re.fullmatch(r"(src|python|tests|scripts)/\S+", citation)]
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / path).exists()] == []

    headers = [path.read_text() for path in (ROOT / "src").rglob("*.hpp")]
    names = [citation for citation in citations if re.fullmatch(r"[A-Z]\w+(::\w+)?", citation)]
    assert len(names) > 20

    def is_declared(name):
        type_name, _, member = name.partition("::")
        patterns = [rf"(class|struct|using) {type_name}\b(?!;)", rf"\b{member}\b"]
        return any(all(re.search(pattern, header) for pattern in patterns) for header in headers)

    assert [name for name in names if not is_declared(name)] == []


def test_the_fine_tuning_guide_runs(tmp_path, monkeypatch):
    page = DOCS / "finetuning.md"
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "photos", 40, ["cat", "dog"])
    Image.open("photos/cat/000.png").save("photos/cat/1.jpg")
    # A local model replaces the download.
    _, model_name = write_timm_model(tmp_path / "pretrained", "test_vit")
    for command in re.findall(r"^headrace (.+)", "".join(read_code_blocks(page, "sh")), re.M):
        overrides = [f"backbone.weights={model_name}", "min_steps=20"] if command.startswith("train") else []
        subprocess.run([EXECUTABLE, *shlex.split(command, comments=True), *overrides], check=True)
    assert len(Path("labels.csv").read_text().splitlines()) == 1 + 2 * 41
    assert "<th>task.class_weights" in Path("comparison.html").read_text()

    namespace = {}
    for example in read_code_blocks(page, "python"):
        exec(example, namespace)
    assert namespace["classes"][namespace["label"]] == namespace["result"]["class_name"]
    assert namespace["probabilities"] == pytest.approx(namespace["result"]["probabilities"], abs=1e-2)
