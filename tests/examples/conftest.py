from pathlib import Path

import pytest
from matplotlib import pyplot


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.fixture
def run(capsys):
    """Call an example's ``main``, check its plot and its printing, and return its results."""

    def run(example, *arguments, **keywords):
        results = example.main(*arguments, **keywords)
        assert Path(f"{example.__name__}.png").stat().st_size > 10_000
        # Windows writes redirected output in this encoding, which lacks most mathematical signs.
        assert capsys.readouterr().out.encode("cp1252")
        return results

    return run
