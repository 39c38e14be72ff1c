"""Tests that a user might keep beside a model, so that a change cannot add a collective unnoticed.

They need no weights, device or C compiler: pytest examples/test_ops.py
"""

from pathlib import Path

import shardc

HERE = Path(__file__).parent


def test_a_column_and_a_row_layer_share_one_all_reduce() -> None:
    ops = shardc.load(HERE / "mlp.sg", tp=2).ops()
    assert ops.collectives == [("c_identity", "up", "tp"), ("c_allreduce_sum", "down", "tp")]
    assert ops.within("down").types == ["matmul", "c_allreduce_sum", "elementwise_add"]


def test_one_rank_has_no_collectives() -> None:
    assert shardc.load(HERE / "mlp.sg").ops().collectives == []


def test_each_block_of_gpt2_has_two_all_reduces() -> None:
    ops = shardc.load(HERE / "gpt2.sg", tp=4, D={"layers": 3}, fetch="loss").ops()
    for block in range(3):
        assert ops.within(f"h.{block}").types.count("c_allreduce_sum") == 2


def test_a_rank_holds_a_quarter_of_a_layer() -> None:
    parameters = shardc.load(HERE / "mlp.sg", tp=4, D={"width": 32}).describe()["params"]
    assert parameters["up.weight"]["shape"] == [32, 32]
