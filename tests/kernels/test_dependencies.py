"""Editing any code or constant that a kernel uses changes its cache key, however it was imported."""

import importlib
import os
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest

from nearkin.kernels.arguments import describe_argument
from nearkin.kernels.compiler import Kernel
from nearkin.kernels.dependencies import compute_dependency_digest
from nearkin.kernels.static import StaticValue

PRELUDE = """
import functools, operator, numba, numpy as np
from typing import NamedTuple
from numba.extending import intrinsic, lower_builtin, overload
from nearkin.kernels import lazy_numba
from nearkin.kernels.compiler import Kernel, jit_inline
"""
HELPER = "@jit_inline\ndef helper(x):\n    return x + VALUE"
CALLER = "\ndef kernel(x):\n    return helper(x)"
NEEDS_LAZY_IMPORTS = pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")

# The modules of a package `sample`. Each case depends on one literal, for which VALUE is substituted.
CASES = {
    "absolute import": {"leaf": HELPER, "main": "from sample.leaf import helper" + CALLER},
    "relative import": {"leaf": HELPER, "main": "from .leaf import helper" + CALLER},
    "star import": {"leaf": HELPER, "main": "from .leaf import *" + CALLER},
    "defined in a package": {"__init__": HELPER, "main": "from sample import helper" + CALLER},
    "re-export under another name": {
        "leaf": HELPER,
        "__init__": "from sample.leaf import helper as exported",
        "main": "from sample import exported as helper" + CALLER,
    },
    "dotted module": {
        "leaf": HELPER,
        "main": "import sample.leaf\ndef kernel(x):\n    return sample.leaf.helper(x)",
    },
    "function named like its module": {
        "helper": "from . import main\n" + HELPER,
        "main": "from . import helper\ndef kernel(x):\n    return helper.main.helper.helper(x)",
    },
    "special method": {
        "leaf": "STEP = VALUE",
        "middle": "from .leaf import STEP\nclass Table:\n    def __getitem__(self, _):\n        return STEP",
        "main": "from .middle import Table\ndef kernel(x):\n    return Table()[x]",
    },
    "lazy from": {"leaf": HELPER, "main": "lazy from sample.leaf import helper" + CALLER},
    "lazy module": {
        "leaf": HELPER,
        "main": "lazy import sample.leaf as leaf\ndef kernel(x):\n    return leaf.helper(x)",
    },
    "__lazy_modules__": {
        "leaf": HELPER,
        "main": "__lazy_modules__ = ['sample.leaf']\nfrom sample.leaf import helper" + CALLER,
    },
    "constant of a helper": {
        "leaf": "STEP = VALUE",
        "middle": "from .leaf import STEP\n" + HELPER.replace("VALUE", "STEP"),
        "main": "from .middle import helper" + CALLER,
    },
    "derived array constant": {
        "leaf": "STEP = VALUE",
        "main": "from .leaf import STEP\nTABLE = np.arange(3) * STEP\ndef kernel(x):\n    return TABLE[x]",
    },
    "closure": {
        "leaf": "STEP = VALUE",
        "main": """
            from .leaf import STEP
            def make_kernel(step):
                return lambda x: x + step
            kernel = make_kernel(STEP)
        """,
    },
    "jit options": {
        "leaf": "OPTIONS = {'fastmath': VALUE == 1}",
        "main": "from .leaf import OPTIONS\nhelper = numba.njit(**OPTIONS)(lambda x: x)" + CALLER,
    },
    "method called by an intrinsic": {
        "leaf": "TABLE = {'step': VALUE}",
        "middle": """
            from .leaf import TABLE
            class Generator:
                @functools.cache
                def get_step(self):
                    return TABLE['step']
        """,
        "main": """
            from .middle import Generator
            @intrinsic
            def helper(typing_context, x):
                return x(x), lambda context, *_: context.get_constant(x, Generator().get_step())
            def kernel(x):
                return helper(x)
        """,
    },
    "overload in another module": {
        "stub": "def helper(x): ...",
        "leaf": "from .stub import helper\noverload(helper)(lambda x: lambda x: x + VALUE)",
        "main": "from . import leaf\nfrom .stub import helper" + CALLER,
    },
    "deferred overload in another module": {
        "stub": "def helper(x): ...",
        "leaf": "from .stub import helper\nlazy_numba.overload(helper)(lambda x: lambda x: x + VALUE)",
        "main": "from . import leaf\nfrom .stub import helper" + CALLER,
    },
    "lowering of a custom type": {
        "custom": "class Custom(numba.types.Dummy): ...",
        "leaf": """
            from .custom import Custom
            lower_builtin(operator.neg, Custom)(lambda context, *_: context.get_constant(numba.int64, VALUE))
        """,
        "main": "from . import leaf\nfrom .custom import Custom\ndef kernel(x):\n    return Custom",
    },
    "property of a static argument": {
        "leaf": "STEP = VALUE",
        "middle": """
            from .leaf import STEP
            class Options(NamedTuple):
                size: int
                @property
                def step(self):
                    return STEP
        """,
        "main": "from .middle import Options\nSTATIC = Options(1)\ndef kernel(x):\n    return x.step",
    },
    "field order of a tuple argument": {
        "leaf": "Pair = NamedTuple('Pair', [('a', int), ('b', int)][:: 3 - 2 * VALUE])",
        "main": "from .leaf import Pair\nARGUMENT = Pair(1, 2)\ndef kernel(x):\n    return x.a",
    },
}


def write_package(directory, modules, value):
    (directory / "sample").mkdir(exist_ok=True)
    for name, source in ({"__init__": ""} | modules).items():
        text = PRELUDE + dedent(source).replace("VALUE", str(value))
        (directory / "sample" / f"{name}.py").write_text(text)


@pytest.fixture
def compute_digest(tmp_path_factory, monkeypatch):
    """Return a function that imports a package from a new directory, and returns its kernel's digest."""

    def import_and_digest(modules, value):
        directory = tmp_path_factory.mktemp("package")
        write_package(directory, modules, value)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(directory)
            try:
                main = importlib.import_module("sample.main")
                argument = (
                    StaticValue(main.STATIC) if hasattr(main, "STATIC") else getattr(main, "ARGUMENT", 1)
                )
                return compute_dependency_digest(main.kernel, describe_argument(argument))
            finally:
                for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
                    del sys.modules[name]

    return import_and_digest


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=NEEDS_LAZY_IMPORTS if case.startswith("lazy") else ()) for case in CASES],
)
def test_digest_after_editing_a_dependency_changes(case, compute_digest):
    original, unedited, edited = (compute_digest(CASES[case], value) for value in (1, 1, 2))
    assert original == unedited != edited


def test_digest_after_editing_an_unused_module_is_unchanged(compute_digest):
    modules = {"leaf": HELPER, "main": "from .leaf import helper\ndef kernel(x):\n    return x"}
    assert compute_digest(modules, 1) == compute_digest(modules, 2)


def test_digest_after_other_kernels_compile_is_unchanged():
    from nearkin.kernels.simd import broadcast_scalar, store_vector
    from nearkin.kernels.sorting import _sort_segments, sort_segments

    def fill_vector(out, static):
        store_vector(out, 0, broadcast_scalar(1.0, 4) + 1.0)

    def compute_digests():
        signature = describe_argument((np.zeros(4), StaticValue(1)))
        return [
            compute_dependency_digest(fill_vector, signature),
            compute_dependency_digest(_sort_segments, signature),
        ]

    before = compute_digests()
    Kernel(fill_vector)(np.zeros(4), StaticValue(2))
    sort_segments(np.zeros(2), np.arange(2), np.array([0]), np.array([2]))
    assert compute_digests() == before


@pytest.mark.parametrize(
    "case", [pytest.param("lazy from", marks=NEEDS_LAZY_IMPORTS), "overload in another module"]
)
def test_kernel_in_new_processes_is_cached_until_edited(case, tmp_path):
    def run_kernel(hash_seed):
        script = "from sample.main import Kernel, kernel; print(Kernel(kernel)(10))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONHASHSEED": hash_seed}
        environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
        output = subprocess.check_output([sys.executable, "-B", "-c", script], env=environment)
        return int(output), len(list(tmp_path.rglob("kernel-*")))

    write_package(tmp_path, CASES[case], 1)
    assert run_kernel("1") == run_kernel("2") == (11, 1)
    leaf = tmp_path / "sample" / "leaf.py"
    leaf.write_text(leaf.read_text().replace("x + 1", "x + 2"))
    assert run_kernel("1") == (12, 2)
