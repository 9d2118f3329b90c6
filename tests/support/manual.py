"""Reads the manual and runs its fenced blocks. docs/contributing.md says what each kind means."""

import contextlib
import doctest
import io
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT
from tests.support.c_programs import LIBRARY, PACKAGE, build

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
BUILD = Path(os.environ.get("PLAIT_EXAMPLES", ROOT / "build" / "examples")).parent
FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)

# Shell lines that start like these cannot run here, for these reasons. Every other line runs.
NOT_RUN = {
    "make demo": "builds Plait",
    "make chat": "builds Plait, and waits for someone to type",
    "make test": "builds Plait, and runs this",
    "make wheel": "builds and installs Plait, as test_packaging.py does",
    "plait serve": "runs until it is stopped, as in test_server.py",
    "plait finetune": "takes minutes, as in test_finetuning.py",
    "plait chat HuggingFaceTB/SmolLM2-135M-Instruct --quantize q4_0 --adapter": "needs the adapter",
    "make bench": "takes many minutes",
    "cmake -S . -B build/plain": "builds and installs Plait, as test_packaging.py does",
    "cmake -S . -B build/arm": "builds the runtime, as test_export.py does",
    "cmake --build build/arm": "builds the runtime, as test_export.py does",
    "tar xf plait-gpu.tar.xz": "needs a GPU",
    ". /usr/local/Ascend/cann/set_env.sh": "needs an NPU",
    "mpirun -n 2 --host": "needs two machines",
    "torchrun --nnodes 2": "needs two machines",
    "torchrun --nproc-per-node 2": "is slow to start, and tests/torch has two such ranks",
}


@dataclass
class Block:
    page: str
    line: int
    language: str
    code: str
    output: str | None = None

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def file(self):
        """The file that a comment on the block's first line names, if any."""
        found = re.match(r"(?:#|//) ([\w/]+\.\w+)\n", self.code)
        return found[1] if found else ""

    @property
    def is_quotation(self):
        return "/" in self.file

    @property
    def needs_pytorch(self):
        return not self.is_quotation and re.search(r"\btorch(run)?\b", self.code) is not None

    @property
    def commands(self):
        return self.code.replace("\\\n", "").splitlines() if self.language == "sh" else []


def blocks_of(page):
    text = (ROOT / page).read_text()
    blocks = []
    for found in FENCE.finditer(text):
        language, code = found[2], textwrap.dedent(found[3])
        if language == "output":
            assert blocks[-1].output is None, f"{blocks[-1]} has two outputs"
            blocks[-1].output = code
        else:
            blocks.append(Block(page, text.count("\n", 0, found.start()) + 1, language, code))
    return blocks


def examples_of(page, *, with_pytorch=False):
    return [
        block
        for block in blocks_of(page)
        if block.language != "text"
        and not block.is_quotation
        and block.needs_pytorch == with_pytorch
    ]


def cpp_name(block):
    return re.sub(r"\W", "_", str(block))


def build_cpp(program):
    """Builds one program for all C++ blocks, since headers are slow. Its argument picks a block."""
    blocks = [block for page in PAGES for block in examples_of(page) if block.language == "cpp"]
    include = re.compile(r"^#include .*", re.MULTILINE)
    lines = ["#include <string_view>"]
    for block in blocks:
        lines += include.findall(block.code)
        lines += [f"void {cpp_name(block)}() {{", f'#line {block.line + 1} "{block.page}"']
        lines += [include.sub("", block.code), "}"]
    lines.append("int main(int, char** argv) {")
    for name in map(cpp_name, blocks):
        lines.append(f'if (argv[1] == std::string_view("{name}")) return {name}(), 0;')
    source = program.with_suffix(".cpp")
    source.write_text("\n".join([*lines, "return 1; }\n"]))
    warnings = ["-Wall", "-Wextra", "-Werror"]
    subprocess.run(["c++", "-std=c++20", *warnings, source, "-o", program, *LIBRARY], check=True)
    return program


def run_python(block, namespace):
    # With the blank lines, a traceback has the page's own line numbers.
    code = compile("\n" * block.line + block.code, ROOT / block.page, "exec")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, namespace)
    return printed.getvalue()


def run_shell(block):
    lines = [line for line in block.commands if not line.startswith(tuple(NOT_RUN))]
    # `set -e` would pass over a failure on the left of `&&`.
    script = "\n".join(f"{{ {line}\n}} || exit" for line in lines)
    settings = os.environ | {
        "PATH": f"{PACKAGE}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(PACKAGE / "lib" / "pkgconfig"),
    }
    return subprocess.check_output(["bash", "-c", script], text=True, env=settings)


def run_c(block):
    source = Path("block.c")
    source.write_text(block.code)
    return subprocess.check_output([build("./block", source, *LIBRARY)], text=True)


def run_block(block, namespace, cpp_program):
    match block.language:
        case "python":
            return run_python(block, namespace)
        case "sh":
            return run_shell(block)
        case "c":
            return "" if block.file else run_c(block)
        case "cpp":
            return subprocess.check_output([cpp_program, cpp_name(block)], text=True)
    raise AssertionError(f"{block} is in {block.language!r}, which nothing here can run")


def run_examples(blocks, cpp_program=None):
    """Runs the blocks in order, in the current folder."""
    namespace = {"__name__": "__main__"}
    for block in blocks:
        if block.file:
            Path(block.file).write_text(block.code)
        printed = run_block(block, namespace, cpp_program)
        if block.output is not None:
            is_as_shown = doctest.OutputChecker().check_output(
                block.output, printed, doctest.ELLIPSIS
            )
            assert is_as_shown, f"{block} shows\n{block.output}but printed\n{printed}"


def run_page(page, folder, settings, cpp_program):
    """Changes the folder and the environment, so it must have a process of its own."""
    os.chdir(folder)
    os.environ.update(settings)
    run_examples(examples_of(page), cpp_program)
