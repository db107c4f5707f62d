"""The report in a real browser."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import tfx_jax
from tests.support import sweep_of

NAME, TEXT = "<img src=x onerror=document.title='run'>", "你好 </script><b>世界"


@pytest.mark.skipif(not shutil.which("chromium"), reason="Needs Chromium on PATH.")
def test_a_sweeps_page_works_offline_draws_the_models_attention_and_keeps_text_as_text(tmp_path):
    arms = {"plain": {}, NAME: {"optimizer.learning_rate": 0.02}}
    changes = {"data.length": 48, "data.holdout": 0.005, "train.steps": 20, "decoding.max_new_tokens": 8}
    results = tfx_jax.sweep(sweep_of("transformer", "builtin:dates", arms, changes, question=TEXT), tmp_path)
    trace = tfx_jax.load(tmp_path / results.runs[NAME][0]).trace(TEXT)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events = browser.new_page(offline=True), []
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", events.append)
        page.goto((out := tfx_jax.write_report(tmp_path, TEXT)).as_uri())
        page.select_option("#which", label=f"{NAME}: cross-attention, by the token being written")
        page.get_by_label("layer 1, head 2").click()

        assert events == [out.as_uri()] and page.title() == TEXT and not page.locator("img, b").count()
        assert page.locator("figure svg").count() >= 3 and page.get_by_role("cell", name=NAME).count() == 2
        assert "".join(page.locator("#map thead th").all_text_contents()).startswith("……你……好␣</script>")
        drawn = page.locator("#map td").evaluate_all("cells => cells.map(cell => +cell.title.split(': ').at(-1))")
        np.testing.assert_allclose(drawn, trace.cross_attention[0, 1].ravel(), atol=0.008)
