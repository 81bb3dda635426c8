import statsagg as sa
from support.tensorboard import serve, wait_until


def test_tensorboard_draws_the_percentiles_of_a_stage_with_parentheses(page, tmp_path):
    with sa.PushAggregator(tmp_path, 1e6) as aggregator:
        for _ in range(2):
            list(sa.Dataset.range(9).map(abs).apply(sa.set_stats_aggregator(aggregator)))
            aggregator.flush()
    with serve(tmp_path, load_fast=True) as board:
        wait_until(lambda: board.get_json("data/plugin/custom_scalars/layout"))
        page.goto(f"{board.url}/#custom_scalars")
        lines = page.locator("tf-custom-scalar-multi-line-chart-card .line-plot path[d*='L']")
        wait_until(lambda: lines.count() >= 3)
        page.goto("about:blank")
