"""Checks that TensorBoard serves the tab, with a verdict, for the logdir given."""

import sys

from support.tensorboard import serve, wait_until

with serve(sys.argv[1], load_fast=True) as board:
    wait_until(lambda: board.get_json("data/plugins_listing")["statsagg"]["enabled"])
    wait_until(lambda: "input-bound" in board.get_json("data/plugin/statsagg/view")["html"].lower())
print("The tab works.")
