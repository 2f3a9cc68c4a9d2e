import subprocess
import sys
from pathlib import Path

import pytest

import feedcheck

SCRIPT = """
import sys
import feedcheck
run = feedcheck.run(sys.argv[1], gpus=[1], gpu_rate=640, duration=0.3, reader="dali")
print(run.complete, feedcheck.load(run.folder).to_dict() == run.to_dict(), "nvidia.dali" in sys.modules)
"""


def test_an_unguarded_script_can_run_and_never_imports_the_framework(in_ram):
    Path("script.py").write_text(SCRIPT)
    output = subprocess.check_output([sys.executable, "script.py", in_ram], text=True)
    assert output.split() == ["True", "True", "False"]


@pytest.mark.parametrize(
    ("data", "options", "said"), [([], {}, "not a path"), ("x", {"gpu": 4}, "Did you mean gpus"), (3, {}, "not a path")]
)
def test_mistakes_in_a_call_are_input_errors(data, options, said):
    with pytest.raises(feedcheck.InputError, match=said):
        feedcheck.run(data, **options)
