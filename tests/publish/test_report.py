import re


def test_a_runs_report_is_self_contained_and_keeps_text_as_text(shop):
    page = shop.live.report.read_text()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:"}
    assert f"{shop.live.record.validation['ndcg_new'].model:.4f}" in page
    assert "sourdough" in page
    assert f"{len(shop.frames['posts']):,}" in page
