"""The package without PyTorch. It needs no GPU."""

import ctypes
import importlib.metadata
import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import qkiln
from qkiln import _abi, _nvrtc

HEADERS = sorted((_abi.HOME / "include").glob("*.h"))


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def compile_with_headers(lines):
    source = "\n".join([*(f'#include "{header}"' for header in HEADERS), *lines])
    output_of("c++", "-std=c++17", "-fsyntax-only", "-Wno-ignored-attributes", "-xc++", "-", input=source)


# The letter of a C type in _abi, with strings as pointers.
LETTER = """#include <type_traits>
template <class T> constexpr char letter() {
    if constexpr (std::is_void_v<T>) return 'v';
    else if constexpr (std::is_pointer_v<T>) return 'P';
    else if constexpr (std::is_same_v<T, double>) return 'd';
    else return sizeof(T) == 4 ? 'i' : std::is_signed_v<T> ? 'q' : 'Q';
}
template <class R, class... A> constexpr bool takes(R (*)(A...), const char *letters) {
    return *letters++ == letter<R>() && ((*letters++ == letter<A>()) && ...) && !*letters;
}"""


def test_structs_are_the_headers():
    letters = {ctypes.c_int: "i", ctypes.c_int64: "q", ctypes.c_uint64: "Q", ctypes.c_double: "d"}
    lines = [LETTER]
    for ours in (value for value in vars(_abi).values() if isinstance(value, _abi.Struct)):
        name, fields = ours.type.__name__, ours.type._fields_
        # A struct may have grown at its end.
        lines.append(f"static_assert(sizeof({name}) >= {ours.size});")
        for field, kind in fields:
            lines.append(f"static_assert(offsetof({name}, {field}) == {getattr(ours.type, field).offset});")
            lines.append(f"static_assert(letter<decltype({name}::{field})>() == '{letters.get(kind, 'P')}');")
        values = range(1, len(fields) + 1)
        assert ours.pack(*values) == bytes(ours.type(*values))
    compile_with_headers(lines)


def test_functions_are_the_headers():
    signatures = _abi.core.signatures | _abi.model.signatures
    plain = str.maketrans("sN", "PQ")
    compile_with_headers(
        [
            LETTER,
            *(
                f'static_assert(takes({name}, "{"".join(rest).translate(plain)}"));'
                for name, rest in signatures.items()
            ),
        ]
    )
    for library in (_abi.core, _abi.model):
        assert all(getattr(library, name) for name in library.signatures)


def test_enums_are_the_headers():
    tables = {"": _abi.TYPES, "ZEROS_": _abi.ZEROS, "X_SCALES_": _abi.X_SCALES, "GATE_": _abi.GATES}
    tables |= {"BACKEND_": _abi.BACKENDS, "MISS_": _abi.MISS_POLICIES, "OP_": _abi.OP_FLAGS, "ROLE_": _abi.ROLES}
    tables |= {"LAYOUT_": _abi.LAYOUTS, "COUNTER_": _abi.COUNTERS, "ROUTING_": _abi.ROUTING_FLAGS}
    names = {f"QK_{p}{name}".upper().replace("-", "_"): v for p, table in tables.items() for name, v in table.items()}
    names["QK_TYPE_NONE"] = names.pop("QK_NONE")
    compile_with_headers(f"static_assert({name} == {value});" for name, value in names.items())


def test_it_imports_nothing_heavy():
    output_of(sys.executable, "-c", "import qkiln, sys; assert not {'torch', 'numpy'} & set(sys.modules)")
    assert qkiln.__version__ == importlib.metadata.version("qkiln")


@pytest.mark.parametrize("file", ["lib/libqkiln.so.0", "lib/libqkiln_model.so.0", "bin/qkiln"])
def test_dependencies_are_private(file):
    assert not re.search("sqlite|xxhash|jansson", output_of("ldd", _abi.HOME / file))
    assert not re.search(r"sqlite3_|XXH|json_", output_of("nm", "-D", _abi.HOME / file))


def test_errors_have_the_c_message():
    context = qkiln.Context("sm_80", cache="")
    with pytest.raises(qkiln.UnsupportedError, match="k is 100, but must be a multiple of 8") as caught:
        qkiln.Op(context, qkiln.Spec(64, 100))
    assert caught.value.status == "QK_ERR_UNSUPPORTED"
    with pytest.raises(ValueError, match="n is 0"):
        qkiln.Op(context, qkiln.Spec(0, 128))
    with pytest.raises(qkiln.Error, match="no-such-model"):
        qkiln.Checkpoint("no-such-model")
    with pytest.raises(qkiln.NoGpuError):
        qkiln.Context(99)


@pytest.mark.parametrize(
    "changes", [{"weight": "f16"}, {"zeros": "odd"}, {"zeros": 2**32 + 8}, {"n": 2**64 + 8}, {"k": 1.5}, {"gate": "x"}]
)
def test_a_bad_field_is_named(changes):
    with pytest.raises(ValueError, match=f"^{next(iter(changes))} is"):
        qkiln.Spec(64, 128).replace(**changes)


def test_named_formats():
    assert qkiln.Spec(8, 256).zeros == 8
    assert qkiln.Spec.of("q4_k", 8, 256) == qkiln.Spec(8, 256, "uint4", 32, zeros="offset", scale_type="uint6")
    spec = qkiln.Spec.of("nvfp4", 8, 256, gate="silu")
    assert (spec.part_rows, spec.width, spec.bits) == ((8,), 4, 4)
    assert qkiln.Spec._from_key(spec.key) == spec
    with pytest.raises(ValueError, match=r"nf5.*must be one of.*nf4"):
        qkiln.Spec.of("nf5", 8, 256)


def test_python_finds_what_the_tool_warmed(tmp_path):
    cache = tmp_path / "kernels.db"
    layer = ["--n", "64", "--k", "256", "--m", "1", "--arch", "sm_90a", "--cache", cache, "--json"]
    report = json.loads(output_of(sys.executable, "-m", "qkiln", "warm", *layer))
    context = qkiln.Context("sm_90a", cache=cache)
    qkiln.Op(context, qkiln.Spec(64, 256)).prepare(1)
    assert (context.counter("compiles"), context.counter("cache_hits")) == (0, report["compiled"])
    assert report["compiled"] > 0


def test_nvrtc_of_pytorchs_version_is_preferred(tmp_path, monkeypatch):
    paths = {"12.8": "nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "13.0": "nvidia/cu13/lib/libnvrtc.so.13"}
    monkeypatch.delenv("QKILN_NVRTC_LIB", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert _nvrtc.find() is None
    for path in paths.values():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).touch()
    for version, path in paths.items():
        monkeypatch.setitem(sys.modules, "torch.version", type("version", (), {"cuda": version}))
        assert _nvrtc.find() == tmp_path / path
    monkeypatch.setenv("QKILN_NVRTC_LIB", "mine.so")
    assert _nvrtc.find() is None


def test_a_checkpoint_is_read_and_sliced(tmp_path):
    codes = bytes(range(64))
    header = {
        "head.weight": {"dtype": "F8_E4M3", "shape": [4, 16], "data_offsets": [0, 64]},
        "head.weight_scale": {"dtype": "F32", "shape": [4, 1], "data_offsets": [64, 80]},
    }
    text, scales = json.dumps(header).encode(), struct.pack("4f", 1, 2, 3, 4)
    Path(tmp_path, "model.safetensors").write_bytes(struct.pack("Q", len(text)) + text + codes + scales)
    Path(tmp_path, "config.json").write_text(json.dumps({"quantization_config": {"quant_method": "fp8"}}))
    assert [(layer.name, layer.n, layer.k) for layer in qkiln.Checkpoint(tmp_path).layers] == [("head", 4, 16)]
    # Each buffer must keep its weights and their checkpoint alive.
    whole = qkiln.Checkpoint(os.fspath(tmp_path)).read("head")._buffers()
    part = qkiln.Checkpoint(tmp_path).read(["head", "head"]).slice(range(3, 5), range(8, 16))._buffers()
    assert bytes(whole["codes"][1]) == codes
    assert bytes(part["codes"][1]) == codes[56:] + codes[8:16]
    assert bytes(part["scales"][1]) == struct.pack("2f", 4, 1)
