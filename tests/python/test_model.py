"""Options, errors, notices and what a model gives without running."""

import math
import os
import re

import numpy as np
import pytest
import shardc
from models import MLP, ROOT, TINY_GPT2


def test_options_are_written_as_on_the_command_line(tmp_path):
    plan = tmp_path / "plan é.sg"
    plan.write_text('shard "up": row\n')
    model = shardc.compile(MLP, tp=np.int64(2), plan=plan, fetch=("y",), sequence_parallel=False, dp=None)
    assert model.describe()["layers"]["up"]["style"] == "row"
    assert model.emit("ir").count("\noutput ") == 1
    assert shardc.compile(MLP, dp=2, tf32=np.True_).emit("ir").startswith("mesh tp=1 dp=2")


@pytest.mark.parametrize(
    ("given", "shape"),
    [({"flag": True}, [1, 2, 2]), ({"sizes": (np.int32(3), 5)}, [3, 5, 1]), ({"sizes": np.array([4, 6])}, [4, 6, 1])],
)
def test_consts_of_each_kind_are_replaced(given, shape):
    source = "const flag = false\nconst sizes = [1, 2]\nparam p: f32[sizes[0], sizes[1], 1 + flag]\noutput p\n"
    assert shardc.compile(source, D=given).describe()["params"]["p"]["shape"] == shape


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"thread": 2}, shardc.UsageError, "did you mean 'threads'"),
        ({"tp": 2.5}, shardc.UsageError, "whole number"),
        ({"tp": 2**32 + 2}, shardc.UsageError, "whole number"),
        ({"tp": True}, shardc.UsageError, "needs a value"),
        ({"auto": "no"}, shardc.UsageError, "takes no value"),
        ({"lr": math.nan}, shardc.UsageError, "takes a number"),
        ({"D": {"depth": 1}}, shardc.UsageError, "depth"),
        ({"launcher": "mpirun"}, shardc.UsageError, "ranks are threads"),
        ({"D": "width=2"}, TypeError, "takes a mapping"),
        ({"D": {"width": object()}}, TypeError, "cannot be a object"),
        ({"fetch": b"y"}, TypeError, "cannot be a bytes"),
    ],
)
def test_bad_options_are_refused(options, kind, message):
    with pytest.raises(kind, match=message):
        shardc.compile(MLP, **options)


def test_each_row_of_the_option_table_is_a_keyword():
    table = (ROOT / "ir/option_table.h").read_text()
    rows = re.findall(r'^    (?!COMMAND|WORDING)[A-Z]+\(\w+, "-+([\w-]+)", (NULL)?', table, re.MULTILINE)
    assert len(rows) > 60
    for name, is_switch in rows:
        keyword = name.replace("-", "_")
        if keyword not in ("D", "launcher", "address"):
            with pytest.raises(shardc.UsageError, match=f"--{name} " + ("takes no" if is_switch else "needs a")):
                shardc.compile(MLP, **{keyword: "1" if is_switch else True})
    for name in re.findall(r'^    GENERATION\(\w+, "--([\w-]+)"', table, re.MULTILINE):
        assert name.replace("-", "_") in shardc._running._Sampling.__annotations__
    lists = re.findall(r'"--([\w-]+)", "PATH", [^"]*?PATHS,', table)
    assert len(lists) == table.count("PATHS,")
    for name in lists:
        with pytest.raises(shardc.UsageError, match="takes a path, not ''"):
            shardc.compile(MLP, **{name: ["a", ""]})


@pytest.mark.parametrize(
    "call",
    [
        lambda: shardc.compile(MLP + "\0garbage"),
        lambda: shardc.compile(MLP, name="a\0b"),
        lambda: shardc.compile(MLP, fetch="y\0z"),
        lambda: shardc.compile(MLP, **{"tp\0z": 2}),
        lambda: shardc.compile(MLP, D={"width": "2\0z"}),
        lambda: shardc.load(f"{TINY_GPT2}/model\0z"),
        lambda: shardc.compile(MLP).ops("shard\0z"),
        lambda: shardc.compile(MLP).save("a\0b"),
        lambda: shardc.compile(MLP).export("a\0b"),
        lambda: shardc.compile(MLP).session("a\0b"),
        lambda: shardc.compile(MLP).session().run({"x\0z": np.zeros((1, 4))}),
    ],
)
def test_a_nul_does_not_cut_a_text_short(call):
    with pytest.raises(shardc.UsageError, match="NUL"):
        call()


def test_none_is_not_passed_as_a_text():
    model = shardc.compile(MLP)
    for call in shardc.load, shardc.compile, model.ops, model.describe, model.emit, model.plan, model.save:
        with pytest.raises(TypeError):
            call(None)


def test_an_error_has_its_place_and_no_prefix(tmp_path):
    with pytest.raises(shardc.Error, match=r"^é\.sg:6:10: error: unknown name 'tan'"):
        shardc.compile(MLP.replace("tanh", "tan"), name="é.sg")
    with pytest.raises(shardc.Error, match=r"^cannot .*absent\.sg"):
        shardc.load(tmp_path / "absent.sg")


def test_a_path_need_not_be_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"a \xff.sg")
    path.write_text(MLP)
    assert shardc.load(path).ops() == shardc.compile(MLP).ops()


def test_notices_are_logged_also_before_an_error(caplog):
    with pytest.raises(shardc.Error, match="is missing"):
        shardc.compile(MLP, zero=1).session().run()
    assert caplog.record_tuples[0] == ("shardc", 30, "--zero has no effect without --dp above 1")


def test_within_takes_whole_components():
    ops = shardc.Ops(shardc.Op("matmul", layer, None) for layer in ["h.1", "h.1.fc", "h.10", "h", ""])
    assert [op.layer for op in ops.within("h.1")] == ["h.1", "h.1.fc"]


@pytest.mark.parametrize("error", [2.0, math.inf, math.nan])
def test_one_difference_makes_a_verification_false(error):
    assert not shardc.Verification([shardc.Comparison("a", 0, 1), shardc.Comparison("b", error, 1)])


def test_saving_spares_the_source(tmp_path):
    path = tmp_path / "model.sg"
    path.write_text(MLP)
    with pytest.raises(shardc.UsageError, match="would overwrite"):
        shardc.load(path).save(path)
    assert path.read_text() == MLP


def test_an_imported_source_is_the_same_model():
    model = shardc.load(TINY_GPT2 / "model", tp=2)
    assert shardc.compile(model.emit("source"), tp=2).ops() == model.ops()
