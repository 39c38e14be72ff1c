"""scikit-build-core's backend, with CUDA's headers from NVIDIA's wheels where no toolkit has them.

Those wheels are large, so only the ones whose headers are nowhere on the machine become build requirements.
"""

import os
import platform
import re
import site
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from scikit_build_core import build

Settings = dict[str, str | list[str]] | None

# The libraries' wheels are those of the extra `cuda`, so that pip downloads them once for both.
# These must all be of one major version of CUDA.
MATCHED = {
    "cuda.h": "nvidia-cuda-runtime==13.*",
    "nvrtc.h": "nvidia-cuda-nvrtc==13.*",
    "cublasLt.h": "nvidia-cublas==13.*",
}
# These go with any.
OTHERS = {
    "nccl.h": "nvidia-nccl-cu13",
    "crt/host_defines.h": "nvidia-cuda-crt==13.*",
    "nv/target": "nvidia-cuda-cccl==13.*",
}
OPTIONAL = {"nvtx3/nvToolsExt.h": "nvidia-nvtx==13.*"}

LEAST_VERSIONS = {"cuda.h": ("CUDA_VERSION", 12000), "nccl.h": ("NCCL_VERSION_CODE", 21400)}
SYSTEM_FOLDERS = ["/usr/local/cuda/include", "/usr/local/include", "/usr/include"]


def _installations() -> Iterator[list[Path]]:
    """The include folders of each installation of CUDA."""
    roots = [root for name in ("CUDA_HOME", "CUDA_PATH", "NCCL_HOME") if (root := os.environ.get(name))]
    yield [*(Path(root, "include") for root in roots), *map(Path, SYSTEM_FOLDERS)]
    # pip hides the user's packages from sys.path while it builds.
    for packages in map(Path, [*sys.path, *site.getsitepackages(), site.getusersitepackages()]):
        folders = sorted(packages.glob("nvidia/*/include")) if packages.is_absolute() else []
        yield [folder for folder in folders if folder.parent.name in ("cu13", "nccl")]
        yield [folder for folder in folders if folder.parent.name != "cu13"]


def _is_usable(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    if path.name not in LEAST_VERSIONS:
        return True
    macro, least = LEAST_VERSIONS[path.name]
    version = re.search(rf"#define {macro} +(\d+)", path.read_text(errors="replace"))
    return version is not None and int(version[1]) >= least


def _find(headers: Iterable[str], folders: list[Path]) -> dict[str, Path]:
    """The first folder that has each header."""
    return {name: folder for folder in reversed(folders) for name in headers if _is_usable(folder / name)}


def _find_headers() -> dict[str, Path]:
    installations = list(_installations())
    everywhere = [folder for folders in installations for folder in folders]
    for folders in installations:
        if len(found := _find(MATCHED, folders)) == len(MATCHED):
            return _find(OTHERS | OPTIONAL, folders + everywhere) | found
    return _find(["nccl.h"], everywhere)


def _wants_cuda(settings: Settings) -> bool:
    said = f"{settings} {os.environ.get('CMAKE_ARGS')} {os.environ.get('SKBUILD_CMAKE_DEFINE')}"
    return not re.search(r"SHARDC_CUDA(:BOOL)?\W+(OFF|FALSE|NO|0)\b", said, re.IGNORECASE)


def header_wheels(settings: Settings = None) -> list[str]:
    has_wheels = platform.machine() in ("x86_64", "aarch64") and platform.libc_ver()[0] == "glibc"
    if not has_wheels or not _wants_cuda(settings):
        return []
    found = _find_headers()
    wanted = MATCHED | OTHERS | ({} if "cuda.h" in found else OPTIONAL)
    return [wheel for header, wheel in wanted.items() if header not in found]


def _with_headers(settings: Settings) -> Settings:
    defines = {f"cmake.define.SHARDC_{Path(name).stem}_INCLUDE": str(at) for name, at in _find_headers().items()}
    return {**defines, **(settings or {})}


build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel
prepare_metadata_for_build_editable = build.prepare_metadata_for_build_editable


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + header_wheels(config_settings)


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + header_wheels(config_settings)


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    return build.build_wheel(wheel_directory, _with_headers(config_settings), metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return build.build_editable(wheel_directory, _with_headers(config_settings), metadata_directory)
