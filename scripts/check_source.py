"""Checks the layers, the directory sizes and the identifiers of a source tree. `make lint` runs it."""

import argparse
import graphlib
import io
import re
import sys
import tokenize
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

# A layer may include only itself and the layers before it.
LAYERS = ("core", "image", "data", "distributed", "nn", "serialization", "tasks", "train", "export", "cli")
FIRST_TORCH_LAYER = "distributed"
TORCH_INCLUDE_DIRECTORIES = ("torch", "ATen", "c10")
MAX_FILES_PER_DIRECTORY = 32
CHECKED_DIRECTORIES = ("src", "python", "tests", "benchmarks", "examples", "scripts")
CPP_SUFFIXES = (".cpp", ".hpp", ".inc", ".cu", ".cuh")

# Each retired word, with the term that replaces it. Plurals are matched too.
RETIRED_WORDS = {
    "card": "gpu or device",
    "centre": "center",
    "colour": "color",
    "contestant": "baseline",
    "damaged": "corrupt",
    "folder": "directory",
    "grey": "gray",
    "guess": "prediction",
    "ours": "actual",
    "picture": "image",
    "place": "index, position or offset",
    "refusal": "error",
    "refuse": "reject",
    "remark": "warning",
    "rival": "baseline",
    "theirs": "expected",
    "twin": "reference",
    "wanted": "expected or required",
}
# Public names and standard terms that contain a retired word, in snake case.
ALLOWED_PHRASES = re.compile(r"(image|dataset)_folder|in_place|barlow_twins|^remarks$")

CPP_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | R"(\w*)\(.*?\)\1" | "(?:\\.|[^"\\\n])*" | \d[\w']* | '(?:\\.|[^'\\\n])*'
    | (?P<identifier>[A-Za-z_]\w*)""",
    re.DOTALL | re.VERBOSE,
)
INCLUDE = re.compile(r'^#include ["<]([^">]+)', re.MULTILINE)


def list_identifiers(path: Path) -> Iterator[str]:
    """Yields the identifiers of a C++ or Python file, without its comments and strings."""
    text = path.read_text(encoding="utf-8")
    if path.suffix in CPP_SUFFIXES:
        yield from filter(None, (match["identifier"] for match in CPP_TOKEN.finditer(text)))
    else:
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        yield from (token.string for token in tokens if token.type == tokenize.NAME)


def find_retired_word(identifier: str) -> str | None:
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", identifier).lower()
    for word in re.findall("[a-z]+", ALLOWED_PHRASES.sub("", snake_case)):
        for form in (word, word.removesuffix("s"), word.removesuffix("es")):
            if form in RETIRED_WORDS:
                return form
    return None


def check_identifiers(root: Path) -> Iterator[str]:
    paths = (path for directory in CHECKED_DIRECTORIES for path in sorted((root / directory).rglob("*")))
    for path in paths:
        if path.suffix in (*CPP_SUFFIXES, ".py", ".pyi"):
            for identifier in sorted({path.stem, *list_identifiers(path)}):
                if word := find_retired_word(identifier):
                    replacement = RETIRED_WORDS[word]
                    yield f"{path.relative_to(root)}: {identifier} contains '{word}'; use {replacement}"


def read_includes(source_root: Path) -> dict[Path, list[Path]]:
    """Returns the includes of each C++ file. All paths are relative to `source_root`."""
    return {
        path.relative_to(source_root): [Path(name) for name in INCLUDE.findall(path.read_text("utf-8"))]
        for path in sorted(source_root.rglob("*"))
        if path.suffix in CPP_SUFFIXES
    }


def check_layers(includes: dict[Path, list[Path]]) -> Iterator[str]:
    for path, headers in includes.items():
        layer = path.parts[0]
        if layer not in LAYERS:
            yield f"src/{path}: {layer} is not one of LAYERS"
            continue
        forbidden: tuple[str, ...] = LAYERS[LAYERS.index(layer) + 1 :]
        if FIRST_TORCH_LAYER in forbidden:
            forbidden += TORCH_INCLUDE_DIRECTORIES
        for header in headers:
            if header.parts[0] in forbidden:
                yield f"src/{path}: the layer {layer} may not include {header}"


def check_cycles(includes: dict[Path, list[Path]]) -> Iterator[str]:
    """Reports a cycle among components. A component is a header with the source file of the same name."""
    dependencies = defaultdict(set)
    for path, headers in includes.items():
        component = path.with_suffix("")
        dependencies[component] |= {header.with_suffix("") for header in headers} - {component}
    try:
        graphlib.TopologicalSorter(dependencies).prepare()
    except graphlib.CycleError as error:
        yield f"src: include cycle: {' <- '.join(map(str, error.args[1]))}"


def check_directory_sizes(paths: list[Path]) -> Iterator[str]:
    for directory, file_count in Counter(path.parent for path in paths).items():
        if file_count > MAX_FILES_PER_DIRECTORY:
            yield f"src/{directory} has {file_count} source files; the limit is {MAX_FILES_PER_DIRECTORY}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the directory that contains src/")
    root = parser.parse_args().root
    includes = read_includes(root / "src")
    errors = [
        *check_layers(includes),
        *check_cycles(includes),
        *check_directory_sizes(list(includes)),
        *check_identifiers(root),
    ]
    for error in errors:
        print(error, file=sys.stderr)
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
