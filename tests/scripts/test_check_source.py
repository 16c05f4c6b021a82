"""Tests scripts/check_source.py on small source trees."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_source.py"


def run_check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True, check=False)


def test_public_names_comments_strings_and_earlier_layers_are_accepted(tmp_path):
    files = {
        "src/core/a.cpp": '#include "core/a.hpp"\nf(1\'000, /* folder */ "folder");  // folder\n',
        "src/nn/b.hpp": '#include <torch/torch.h>\n#include "core/a.hpp"\nvoid add_in_place(int discard);\n',
        "python/c.py": "ImageFolder('folder').remarks  # folder\n",
    }
    result = run_check(tmp_path, files)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"src/core/a.hpp": "class RunFolder;"}, "RunFolder contains 'folder'; use directory"),
        ({"tests/a.py": "all_guesses = 1"}, "all_guesses contains 'guess'"),
        ({"tests/a.cpp": "int GPUCards;"}, "GPUCards contains 'card'"),
        ({"benchmarks/rivals.py": ""}, "rivals contains 'rival'"),
        ({"src/tasks/a.cpp": '#include "train/b.hpp"'}, "tasks may not include train/b.hpp"),
        ({"src/data/a.cpp": "#include <c10/b.h>"}, "data may not include c10/b.h"),
        ({"src/misc/a.cpp": ""}, "misc is not one of LAYERS"),
        (
            {"src/core/a.cpp": '#include "core/b.hpp"', "src/core/b.hpp": '#include "core/a.hpp"'},
            "include cycle",
        ),
        ({f"src/core/file{index}.cpp": "" for index in range(33)}, "src/core has 33 source files"),
    ],
)
def test_each_violation_is_reported(tmp_path, files, message):
    result = run_check(tmp_path, files)
    assert result.returncode == 1
    assert message in result.stderr
