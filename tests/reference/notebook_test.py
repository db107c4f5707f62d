"""The Colab notebook, on a CPU. It is here because it fetches a model from the hub."""

import nbformat
from nbclient import NotebookClient

from tests.support import ROOT


def test_the_notebook_runs_with_a_progress_bar_a_plot_a_verdict_and_a_resumed_run(tmp_path):
    notebook = nbformat.read(ROOT / "experiments/colab.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = nbformat.writes(notebook)
    for expected in (
        "200/200",
        "image/png",
        "'label': 'intact'",
        "| rotary |",
        "Resuming from step 100",
        "Same text: True",
    ):
        assert expected in shown
    assert "━" in str(notebook.metadata.widgets)
