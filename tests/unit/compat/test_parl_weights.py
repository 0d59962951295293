import contextlib
import pickle
from collections import OrderedDict

import numpy as np
import paddle
import pytest

from parlzoo import UserError
from parlzoo.compat import parl_weights
from parlzoo.compat.parl_weights import read_parl_weights


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        path = tmp_path / "model.ckpt"
        path.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content, protocol=4))
        return read_parl_weights(path)

    return write_and_read


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_reads_what_paddle_saves(protocol, tmp_path):
    saved = paddle.nn.Sequential(paddle.nn.Conv2D(1, 2, 3), paddle.nn.BatchNorm2D(2)).state_dict()
    paddle.save(saved, str(tmp_path / "model.ckpt"), protocol=protocol)
    weights = read_parl_weights(tmp_path / "model.ckpt")
    assert list(weights) == list(saved)
    for name, tensor in saved.items():
        np.testing.assert_array_equal(weights[name], tensor.numpy(), strict=True)


def test_reads_other_layouts(read):
    matrix = np.arange(6).reshape(2, 3)
    saved = OrderedDict(fortran=np.asfortranarray(matrix, "f4"), big=matrix.astype(">f8"), scalar=np.array(3))
    weights = read(saved)
    for name, array in saved.items():
        np.testing.assert_array_equal(weights[name], array)
    assert weights["big"].dtype == np.float32


def test_reads_a_file_from_numpy_1(read):
    data = pickle.dumps({"w": np.ones(2, "f4")}, protocol=2).replace(b"numpy._core", b"numpy.core")
    assert read(data)["w"].tolist() == [1, 1]


@pytest.mark.parametrize("protocol", range(6))
def test_runs_no_code(protocol, read, tmp_path):
    marker = tmp_path / "marker"

    class MakesAFile:
        def __reduce__(self):
            return open, (str(marker), "w")

    data = pickle.dumps({"w": MakesAFile()}, protocol=protocol)
    with pytest.raises(UserError, match=r"would run '_?io.open'" if protocol >= 2 else "another format"):
        read(data)
    assert not marker.exists()
    pickle.loads(data)["w"].close()
    assert marker.exists()  # so the test would have noticed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"w": np.array([{}], object)}, "plain numbers"),
        ({"w": np.zeros(1, [("a", "f4")])}, "plain numbers"),
        ({"w": np.array([np.nan], "f4")}, "'w' holds NaN"),
        ({"w": "text"}, "'w' is not an array"),
        ({1: np.ones(1)}, "keys are not names"),
        ({}, "no arrays"),
        ([np.ones(1)], "more than arrays"),
        (b"", "cut short"),
        (b"steps: 100", "another format"),
        (b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"), "cut short"),
    ],
)
def test_rejects_what_is_not_weights(content, cause, read):
    with pytest.raises(UserError, match=f"{cause}.*Give a file from PARL's agent.save"):
        read(content)


def test_size_limits(read, monkeypatch):
    monkeypatch.setattr(parl_weights, "MAX_BYTES", 2000)
    with pytest.raises(UserError, match="larger than 2,000 bytes"):
        read({"w": np.ones(600, "f4")})
    with pytest.raises(UserError, match="arrays take more than 2,000 bytes"):
        read(dict.fromkeys("abcdef", np.ones(100, "f4")))
    monkeypatch.setattr(parl_weights, "MAX_INSTRUCTIONS", 10)
    with pytest.raises(UserError, match="too many entries"):
        read({"w": np.ones(1)})


def test_damage_anywhere_gives_a_plain_error(read):
    data = pickle.dumps({"w": np.ones((2, 2), "f4"), "b": np.ones(2, "f4")}, protocol=4)
    for at in range(len(data)):
        with pytest.raises(UserError):
            read(data[:at])
        for bit in (1, 16):
            with contextlib.suppress(UserError):
                read(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match="There is no file"):
        read_parl_weights(tmp_path / "absent")
