"""Compiles convert.cu to convert.ptx with NVRTC, or with --check says whether they agree.

It needs no GPU, only the packages in requirements.txt.
"""

import ctypes
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
# A driver compiles PTX for any later GPU, but refuses a later version of PTX than its own. These
# are Maxwell, and the PTX of CUDA 9.
ARCHITECTURE = "50"
PTX_VERSION = "6.0"


def compile_to_ptx(source: bytes) -> str:
    libraries = NVIDIA / "cuda_nvrtc/lib"
    ctypes.CDLL(str(libraries / "libnvrtc-builtins.so.11.8"))
    nvrtc = ctypes.CDLL(str(libraries / "libnvrtc.so.11.2"))
    program = ctypes.c_void_p()
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"convert.cu", 0, None, None):
        sys.exit("NVRTC cannot start")

    def result(name: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{name}")(program, text)
        return text.value.decode()

    options = [f"--gpu-architecture=compute_{ARCHITECTURE}".encode(), b"--std=c++14"]
    failed = nvrtc.nvrtcCompileProgram(program, 2, (ctypes.c_char_p * 2)(*options))
    if failed or result("ProgramLog"):
        sys.exit(result("ProgramLog"))
    return result("PTX")


def for_old_drivers(ptx: str) -> str:
    """NVRTC always declares its own version. The assembler checks that the older one is true."""
    ptx = re.sub(r"^\.version .*", f".version {PTX_VERSION}", ptx, flags=re.M)
    lines = (" ".join(line.split("//")[0].split()) for line in ptx.splitlines())
    ptx = "// Made from convert.cu by `make ptx`.\n" + "".join(f"{it}\n" for it in lines if it)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "convert.ptx").write_text(ptx)
        ptxas = NVIDIA / "cuda_nvcc/bin/ptxas"
        command = [str(ptxas), f"--gpu-name=sm_{ARCHITECTURE}", "convert.ptx"]
        subprocess.run(command, cwd=directory, check=True)
    return ptx


def main() -> None:
    ptx = for_old_drivers(compile_to_ptx((HERE / "convert.cu").read_bytes()))
    if sys.argv[1:] != ["--check"]:
        (HERE / "convert.ptx").write_text(ptx)
    elif (HERE / "convert.ptx").read_text() != ptx:
        sys.exit("convert.ptx is not what convert.cu compiles to. Run `make ptx`.")


if __name__ == "__main__":
    main()
