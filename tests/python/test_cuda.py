"""CUDA in the package: its headers when building, and its libraries when running."""

import importlib.metadata
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import shardc
from models import ROOT

CPU_ALONE = {"cmake.define.SHARDC_CUDA": "OFF"}
HEADERS = {
    12: ["cuda_runtime/include/cuda.h", "cuda_nvrtc/include/nvrtc.h", "cublas/include/cublasLt.h"],
    13: ["cu13/include/cuda.h", "cu13/include/nvrtc.h", "cu13/include/cublasLt.h"],
}
EXTRA = [line.split(";")[0] for line in importlib.metadata.requires("shardc") if line.endswith('"cuda"')]
SMALL_WHEELS = ["nvidia-cuda-crt==13.*", "nvidia-cuda-cccl==13.*"]


def write(path, text="#define CUDA_VERSION 12000\n#define NCCL_VERSION_CODE 22800\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def header_wheels(monkeypatch, tmp_path):
    """On a machine without a toolkit, whose packages are in tmp_path."""
    backend = runpy.run_path(ROOT / "packaging/wheel_backend.py")
    backend["SYSTEM_FOLDERS"].clear()
    for name in "CUDA_HOME", "CUDA_PATH", "NCCL_HOME", "CMAKE_ARGS":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("site.getsitepackages", lambda: [tmp_path])
    monkeypatch.setattr("site.getusersitepackages", lambda: tmp_path)
    monkeypatch.setattr("sys.path", [path for path in sys.path if not Path(path, "nvidia").exists()])
    return backend["header_wheels"]


def test_the_build_asks_for_the_wheels_of_the_extra(header_wheels):
    with_headers = [wheel for wheel in EXTRA if "cudnn" not in wheel]
    assert (len(EXTRA), len(with_headers)) == (4, 3)
    assert set(with_headers + SMALL_WHEELS) < set(header_wheels())
    assert not any("cudnn" in wheel for wheel in header_wheels())
    assert header_wheels(CPU_ALONE) == []


@pytest.mark.parametrize("major", HEADERS)
def test_the_build_takes_the_headers_of_installed_wheels(header_wheels, tmp_path, major):
    for header in [*HEADERS[major], "nccl/include/nccl.h"]:
        write(tmp_path / "nvidia" / header)
    assert header_wheels() == SMALL_WHEELS


def test_the_build_mixes_no_major_versions(header_wheels, tmp_path):
    for header in HEADERS[12][:2] + HEADERS[13][2:]:
        write(tmp_path / "nvidia" / header)
    assert "nvidia-cublas==13.*" in header_wheels()


def test_the_build_asks_only_for_what_a_toolkit_lacks(header_wheels, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    for header in "cuda.h", "nvrtc.h", "cublasLt.h", "crt/host_defines.h", "nv/target":
        write(tmp_path / "include" / header)
    assert header_wheels() == ["nvidia-nccl-cu13"]
    write(tmp_path / "include/cuda.h", "#define CUDA_VERSION 11080\n")
    assert "nvidia-cublas==13.*" in header_wheels()


def compile_for_gpu(first_line, folder):
    """What goes wrong, in a Python that nothing else points to any library."""
    script = f"{first_line}\nimport shardc\nshardc.load({str(ROOT / 'examples/mlp.sg')!r}, arch='sm_90').save('p')"
    unset = "LD_LIBRARY_PATH", "SHARDC_SITE_PACKAGES", "PYTHONPATH"
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    return done.stderr


@pytest.mark.parametrize("place", ["on the path", "beside the module", "in the working directory"])
def test_the_module_has_cuda_and_looks_for_its_wheels(tmp_path, place):
    site = tmp_path if place == "in the working directory" else tmp_path / "site"
    # Each library is found and fails to load, which names it.
    for library in "cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12":
        write(site / "nvidia" / library, "damaged")
    if place == "beside the module":
        shutil.copytree(Path(shardc.__file__).parent, site / "shardc")
    error = compile_for_gpu(f"import sys; sys.path.insert(0, {str(site)!r})", tmp_path)
    assert "has no CUDA" not in error
    assert (f"{site}/nvidia/" in error) == (site != tmp_path), error
